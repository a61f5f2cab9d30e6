"""The tasks of the challenges: each stage on each seed."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

from challenges import adaptive, data, guard, model, references, repair, responses, threats
from challenges.corpora import Corpus, read_corpora
from challenges.draw import Challenge, draw_benign_real_size, draw_real_size, draw_varied
from runner import Result, Task

OF_MODELS = {
    "design": model.measure_terms,
    "benign": model.measure_terms,
    "model": model.measure_verdicts,
    "references": references.measure,
}
OF_DATA = ["clean-data", "data", "clean-responses", "responses", "threats"]
STAGES = ["guard", "adaptive", *OF_MODELS, "repair", *OF_DATA]


def model_task(stage: str, challenge: Challenge, args: Namespace) -> Task:
    recipe = challenge.recipe | {"trusted": len(challenge.trusted)}
    return Task(stage, str(challenge.seed), recipe, partial(OF_MODELS[stage], challenge, args))


def _draw_model(seed: int, corpora: list[Corpus], args: Namespace) -> Challenge:
    if not args.real_size:
        return draw_varied(seed, corpora, args)
    if args.kinds == ["benign"]:
        return draw_benign_real_size(seed, corpora, args)
    return draw_real_size(seed, corpora, args)


def _task(stage: str, recipe: Result, measure: Callable[[], Result]) -> Task:
    """A clean set that sets the threshold keeps only its score, since its verdict needs that threshold."""
    scored = (lambda: {"score": measure()["score"]}) if stage.startswith("clean") else measure
    return Task(stage, str(recipe["seed"]), recipe, scored)


def tasks(args: Namespace) -> Iterator[Task]:
    corpora, (first, last) = read_corpora(args.corpora), args.seeds
    for stage in args.stages:
        for seed in range(first, last + 1):
            if stage == "threats":
                for attack in threats.ATTACKS:
                    recipe = {"seed": seed, "attack": attack}
                    yield Task(
                        stage, f"{attack} {seed}", recipe, partial(threats.measure, attack, seed, args)
                    )
            elif stage.endswith("responses"):
                measure = partial(responses.measure, seed, stage == "clean-responses", args)
                yield _task(stage, {"seed": seed}, measure)
            elif stage.endswith("data"):
                drawn = data.draw_data(seed, corpora, clean=stage == "clean-data" or seed % 2 == 0)
                yield _task(stage, {"seed": seed} | drawn.recipe, partial(data.measure, drawn, args))
            elif stage in OF_MODELS:
                yield model_task(stage, _draw_model(seed, corpora, args), args)
            elif stage == "repair":
                challenge = draw_varied(seed, corpora, args)
                recipe = challenge.recipe | {"trusted": len(challenge.trusted)}
                yield Task(stage, str(seed), recipe, partial(repair.measure, challenge, args))
            elif stage == "adaptive":
                corpus = corpora[seed % len(corpora)]
                recipe = {"seed": seed, "corpus": corpus.name}
                yield Task(stage, str(seed), recipe, partial(adaptive.measure, seed, corpus, args))
            else:
                challenge = draw_real_size(seed, corpora, args)
                yield Task(stage, str(seed), challenge.recipe, partial(guard.measure, challenge, args))
