"""Tiny random classifiers that transformers saves, and its answers for them."""

import json
import re
from collections import Counter
from functools import cache

import numpy as np
import pytest
import torch

from tests.support import reviews

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
KINDS = ["bert", "cased", "distilbert", "roberta", "modernbert"]
KINDS += ["electra", "xlm-roberta", "camembert", "deberta-v2", "gpt2"]
CORPUS = [text for text, _ in reviews(60)] + ["Zebras rubbing, naïve Café 电影 ÇF 12.5%  it's\n" * 3]
V3 = {
    "relative_attention": True,
    "position_biased_input": False,
    "share_att_key": True,
    "position_buckets": 8,
}
V3 |= {"pos_att_type": ["p2c", "c2p"], "norm_rel_ebd": "layer_norm", "pooler_hidden_size": 16}


def _pieces(lower):
    """Each character, some short runs and the commoner words. The libraries' own trainers take no seed."""
    words = Counter(re.findall(r"\w+|\S", " ".join(CORPUS).lower() if lower else " ".join(CORPUS)))
    runs = {word[n : n + size] for word in words for size in (1, 2) for n in range(len(word))}
    return sorted(runs), sorted(word for word in words if words[word] > 3 and word not in runs)


@cache
def _charsmap():
    sentencepiece = pytest.importorskip("sentencepiece")
    from sentencepiece.sentencepiece_model_pb2 import NormalizerSpec

    stored = sentencepiece.SentencePieceNormalizer(rule_name="nmt_nfkc").serialized_normalizer_spec()
    return NormalizerSpec.FromString(stored).precompiled_charsmap


def _tokenizer(kind):
    runs, words = _pieces(kind in ("bert", "distilbert", "electra"))
    if kind in ("roberta", "modernbert", "gpt2"):
        trained = tokenizers.ByteLevelBPETokenizer(unicode_normalizer="nfc" if kind == "modernbert" else None)
        special = (
            ["<|endoftext|>", "<pad>"] if kind == "gpt2" else ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        )
        trained.train_from_iterator(CORPUS, 420, special_tokens=special)
        whole = trained._tokenizer
        merges = [tuple(merge) for merge in json.loads(whole.to_str())["model"]["merges"]]
        if kind != "modernbert":
            build = transformers.GPT2Tokenizer if kind == "gpt2" else transformers.RobertaTokenizer
            return build(whole.get_vocab(), merges, pad_token="<pad>")
        whole.post_processor = tokenizers.processors.TemplateProcessing(
            single="<s> $A </s>", pair="<s> $A </s> $B </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
        )
        whole.add_tokens(["  ", "   "])
        return transformers.PreTrainedTokenizerFast(tokenizer_object=whole, pad_token="<pad>")
    if kind in ("xlm-roberta", "camembert", "deberta-v2"):
        special = "[PAD] [CLS] [SEP] [UNK] [MASK]" if kind == "deberta-v2" else "<s> <pad> </s> <unk> <mask>"
        special += " <s>NOTUSED </s>NOTUSED <unk>NOTUSED" * (kind == "camembert")
        pieces = ["▁", *runs, *(f"▁{piece}" for piece in runs + words)]
        vocab = [(name, 0.0) for name in special.split()] + [(p, -3.0 - n % 4) for n, p in enumerate(pieces)]
        name = {"xlm-roberta": "XLMRoberta", "camembert": "Camembert", "deberta-v2": "DebertaV2"}[kind]
        return getattr(transformers, f"{name}Tokenizer")(vocab=vocab, _spm_precompiled_charsmap=_charsmap())
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *runs, *words, *(f"##{run}" for run in runs)]
    build = transformers.DistilBertTokenizer if kind == "distilbert" else transformers.BertTokenizer
    return build({piece: n for n, piece in enumerate(pieces)}, do_lower_case=kind != "cased")


def write_supplier(folder, kind, added=(), **changes):
    tokenizer = _tokenizer(kind)
    tokenizer.add_tokens(list(added))
    settings = {"vocab_size": len(tokenizer) + 2, "max_position_embeddings": 200, "initializer_range": 0.3}
    settings |= {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "num_labels": 3}
    settings |= {{"distilbert": "hidden_dim", "gpt2": "n_inner"}.get(kind, "intermediate_size"): 24}
    settings |= {"electra": {"embedding_size": 12}, "deberta-v2": V3}.get(kind, {})
    if kind == "gpt2":
        settings |= {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 0}
    if kind == "modernbert":
        settings |= {"local_attention": 8, "global_attn_every_n_layers": 2, "pad_token_id": 1}
        settings |= {f"{name}_token_id": 0 for name in ("bos", "eos", "cls", "sep")}
    config = transformers.AutoConfig.for_model(kind.replace("cased", "bert"), **settings | changes)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = transformers.AutoModelForSequenceClassification.from_config(config)
        for (
            parameter
        ) in model.parameters():  # norms and biases start at one and zero, which would hide a slip
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def their_ids(folder, texts):
    return transformers.AutoTokenizer.from_pretrained(folder)(texts).input_ids


@torch.inference_mode()
def their_logits(folder, texts, model=None):
    model = model or transformers.AutoModelForSequenceClassification.from_pretrained(folder).float()
    batch = transformers.AutoTokenizer.from_pretrained(folder)(
        texts, padding=True, truncation=True, return_tensors="pt"
    )
    return model(**batch).logits.double()


def assert_same_answers(classifier, folder, texts):
    np.testing.assert_allclose(classifier(texts), their_logits(folder, texts).softmax(1), atol=1e-4)
