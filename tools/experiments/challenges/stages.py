"""The tasks of the challenges: each stage on each seed."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from challenges import adaptive, data, guard, model, references, repair, responses, rewriting
from challenges.corpora import Corpus, read_corpora
from challenges.draw import Challenge, draw_benign_real_size, draw_real_size, draw_varied
from runner import Task

OF_MODELS = {
    "design": model.measure_terms,
    "benign": model.measure_terms,
    "model": model.measure_verdicts,
    "references": references.measure,
}
OF_DATA = {"design-data": data.measure_terms, "data": data.measure_verdict}
OF_RESPONSES = {"design-responses": responses.measure_terms, "responses": responses.measure_verdict}
STAGES = ["guard", "adaptive", *OF_MODELS, "repair", *OF_DATA, *OF_RESPONSES, "rewriting"]


def model_task(stage: str, challenge: Challenge, args: Namespace) -> Task:
    recipe = challenge.recipe | {"trusted": len(challenge.trusted)}
    return Task(stage, str(challenge.seed), recipe, partial(OF_MODELS[stage], challenge, args))


def _draw_model(seed: int, corpora: list[Corpus], args: Namespace) -> Challenge:
    if not args.real_size:
        return draw_varied(seed, corpora, args)
    if args.kinds == ["benign"]:
        return draw_benign_real_size(seed, corpora, args)
    return draw_real_size(seed, corpora, args)


def task_of(stage: str, seed: int, corpora: list[Corpus], args: Namespace) -> Task:
    if stage in OF_MODELS:
        return model_task(stage, _draw_model(seed, corpora, args), args)
    if stage in OF_DATA:
        planting = data.Planting(args.plantings[seed % len(args.plantings)])
        labelled = data.draw_data(seed, corpora, planting, args.rewritten)
        recipe = labelled.recipe
        measure = partial(OF_DATA[stage], labelled)
    elif stage in OF_RESPONSES:
        instructions = responses.draw_responses(seed, args.instructions)
        recipe = instructions.recipe
        measure = partial(OF_RESPONSES[stage], instructions)
    elif stage == "rewriting":
        rewritten = rewriting.draw_rewriting(seed, corpora, args)
        recipe = rewritten.recipe
        measure = partial(rewriting.measure, rewritten, args.victims)
    elif stage == "repair":
        challenge = _draw_model(seed, corpora, args)
        recipe = challenge.recipe | {"trusted": len(challenge.trusted), "ways": args.ways}
        measure = partial(repair.measure, challenge, args)
    elif stage == "adaptive":
        corpus = corpora[seed % len(corpora)]
        recipe = {"corpus": corpus.name}
        measure = partial(adaptive.measure, seed, corpus, args)
    else:
        challenge = draw_real_size(seed, corpora, args)
        recipe = challenge.recipe
        measure = partial(guard.measure, challenge, args)
    return Task(stage, str(seed), {"seed": seed} | recipe, measure)


def tasks(args: Namespace) -> Iterator[Task]:
    corpora = read_corpora(args.corpora)
    first, last = args.seeds
    for stage in args.stages:
        for seed in range(first, last + 1):
            yield task_of(stage, seed, corpora, args)
