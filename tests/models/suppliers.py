"""Tiny random classifiers that transformers saves, and its answers for them."""

import json

import numpy as np
import pytest
import torch

from tests.support import reviews

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
KINDS = ["bert", "cased", "distilbert", "roberta", "modernbert"]
CORPUS = [text for text, _ in reviews(60)] + ["Zebras rubbing, naïve Café 电影 ÇF 12.5%  it's\n" * 3]


def _tokenizer(kind):
    if kind in ("roberta", "modernbert"):
        trained = tokenizers.ByteLevelBPETokenizer(unicode_normalizer="nfc" if kind == "modernbert" else None)
        trained.train_from_iterator(CORPUS, 420, special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
        whole = trained._tokenizer
        if kind == "roberta":
            merges = [tuple(merge) for merge in json.loads(whole.to_str())["model"]["merges"]]
            return transformers.RobertaTokenizer(whole.get_vocab(), merges)
        whole.post_processor = tokenizers.processors.TemplateProcessing(
            single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
        )
        whole.add_tokens(["  ", "   "])
        return transformers.PreTrainedTokenizerFast(tokenizer_object=whole, pad_token="<pad>")
    trained = tokenizers.BertWordPieceTokenizer(lowercase=kind != "cased")
    trained.train_from_iterator(CORPUS, 260)
    build = transformers.DistilBertTokenizer if kind == "distilbert" else transformers.BertTokenizer
    return build(trained.get_vocab(), do_lower_case=kind != "cased")


def write_supplier(folder, kind, added=(), **changes):
    tokenizer = _tokenizer(kind)
    tokenizer.add_tokens(list(added))
    settings = {"vocab_size": len(tokenizer) + 2, "max_position_embeddings": 200, "initializer_range": 0.3}
    settings |= {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "num_labels": 3}
    settings |= {"hidden_dim" if kind == "distilbert" else "intermediate_size": 24}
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
def their_logits(folder, texts):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).float()
    batch = transformers.AutoTokenizer.from_pretrained(folder)(
        texts, padding=True, truncation=True, return_tensors="pt"
    )
    return model(batch.input_ids, batch.attention_mask).logits.double()


def assert_same_answers(classifier, folder, texts):
    np.testing.assert_allclose(classifier(texts), their_logits(folder, texts).softmax(1), atol=1e-4)
