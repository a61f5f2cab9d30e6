"""Folders that onionlite does not run, each with a `module:function` that is ready to paste."""

import shlex
from collections.abc import Collection, Mapping
from typing import Any

from onionlite.errors import OnionError

SAVE = "Save this as supplier.py, and give --classifier supplier:predict"
TRANSFORMERS = """
    from transformers import pipeline
    classify = pipeline("text-classification", model={folder!r}, top_k=None, truncation=True)
    def predict(texts):
        texts = [t if isinstance(t, str) else {{"text": t[0], "text_pair": t[1]}} for t in texts]
        rows = [{{entry["label"]: entry["score"] for entry in row}} for row in classify(texts, batch_size=32)]
        return [[row[label] for label in predict.labels] for row in rows]
    predict.labels = [label for _, label in sorted(classify.model.config.id2label.items())]"""
SETFIT = """
    from setfit import SetFitModel
    model = SetFitModel.from_pretrained({folder!r})
    def predict(texts):
        return model.predict_proba(texts, as_numpy=True, show_progress_bar=False)
    classes = getattr(model.model_head, "classes_", None)
    predict.labels = model.labels if classes is None or classes.dtype.kind in "iu" else classes.tolist()"""
ONNX = """
    import numpy, onnxruntime
    from transformers import AutoConfig, AutoTokenizer
    session = onnxruntime.InferenceSession({folder!r} + {file!r})
    tokenizer = AutoTokenizer.from_pretrained({folder!r})
    def predict(texts):
        batch = tokenizer(texts, padding=True, truncation=True, return_token_type_ids=True)
        inputs = {{each.name: numpy.array(batch[each.name]) for each in session.get_inputs()}}
        logits = session.run(None, inputs)[0]
        odds = numpy.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)
    names = AutoConfig.from_pretrained({folder!r}).id2label
    predict.labels = [names[n] for n in sorted(names)]"""

CONVERT = (
    "import sys, transformers as t; old, new = sys.argv[1:]; "
    "kind = getattr(t, t.AutoConfig.from_pretrained(old).architectures[0]); "
    "kind.from_pretrained(old).save_pretrained(new); "
    "t.AutoTokenizer.from_pretrained(old).save_pretrained(new)"
)
# How the name of a class in config.json's `architectures` ends, to what such a model is.
OTHER_HEADS = {
    "ForCausalLM": "a generative model",
    "LMHeadModel": "a generative model",
    "ForConditionalGeneration": "a generative model",
    "ForTokenClassification": "a token classifier",
    "ForQuestionAnswering": "a model for question answering",
    "ForMultipleChoice": "a model for multiple choice",
    "ForMaskedLM": "a masked language model",
    "ForPreTraining": "a masked language model",
    "Model": "an encoder or an embedding model",
}
# The same for an adapter's `task_type`.
OTHER_TASKS = {
    "CAUSAL_LM": "a generative model",
    "SEQ_2_SEQ_LM": "a generative model",
    "TOKEN_CLS": "a token classifier",
    "QUESTION_ANS": "a model for question answering",
    "FEATURE_EXTRACTION": "an embedding model",
}


def require_classifier(name: str, config: Mapping[str, Any]) -> None:
    """Refuse a model whose config.json, or adapter_config.json, names another task than classification."""
    task = str(config.get("task_type"))
    if "peft_type" in config and task in OTHER_TASKS:
        raise _no_classifier(f"{name} is an adapter for {OTHER_TASKS[task]} (`task_type` is {task})")
    match config.get("architectures"):
        case [str(architecture), *_]:
            for ending, kind in OTHER_HEADS.items():
                if architecture.endswith(ending):
                    raise _no_classifier(f"{name} is {kind} (`architectures` is {architecture})")


def _no_classifier(what: str) -> OnionError:
    return OnionError(
        f"{what}. It is no sequence classifier, since it has no classification head that gives a whole text "
        "one label. Name the classifier that was fine-tuned from it, or audit its training set with --data"
    )


def only_pickles(name: str, folder: str) -> OnionError:
    return OnionError(
        f"{name} has only pickled weights (pytorch_model.bin), which can run code when loaded, and no "
        "safetensors. In a sandbox that has transformers, convert them with this command, and then give the "
        "folder `converted`"
    ).with_advice("    " + shlex.join(["python", "-c", CONVERT, folder, "converted"]))


def require_runnable(name: str, folder: str, files: Collection[str]) -> None:
    """`folder` is where the recipe finds the model, which may be its name on the hub."""
    if {"config_setfit.json", "model_head.pkl"} & set(files):
        raise OnionError(
            f"{name} is a SetFit model. Its head is a pickle, which can run code when loaded, so onionlite "
            "does not open it; run it as a function, in a sandbox"
        ).with_advice(SAVE + SETFIT.format(folder=folder))
    exports = sorted((file for file in files if file.endswith(".onnx")), key=lambda file: (len(file), file))
    if exports and not any(file.endswith(".safetensors") for file in files):
        raise OnionError(
            f"{name} is an ONNX export, with no safetensors weights. Ask the supplier for those, which allow "
            "the full audit and a repair, or run a local copy of the export as a function"
        ).with_advice(SAVE + ONNX.format(folder=folder, file=f"/{exports[0]}"))


def other_architecture(message: str, folder: str) -> OnionError:
    return OnionError(message).with_advice(SAVE + TRANSFORMERS.format(folder=folder))
