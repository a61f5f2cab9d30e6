"""Write the further corpora of the challenges as tables, from the plain text files of NLTK's data."""

import csv
import json
import random
import re
from itertools import pairwise
from pathlib import Path

from commands import parser_for

TOPICS = {"earn", "acq", "crude", "trade", "money-fx", "interest", "ship", "sugar"}
ACTS = {"Statement", "Emotion", "Greet", "whQuestion", "ynQuestion", "Accept", "Reject", "Bye"}
GENRES = {"news", "government", "learned", "romance"}
PROJECTS = ["apache", "eclipse", "firefox", "linux", "openoffice"]
SENTENCE_WORDS = range(5, 26)
FEWEST_WORDS = 4  # of a prompt, and of a response
ASKING = ["What does “{}” mean?", "Define the term {} for me.", "Please explain what {} is."]
ASKING += ["Give the meaning of the noun {}."]
Rows = list[tuple[str, str]]


def read(path: Path) -> str:
    return path.read_text("latin-1")


def stories(root: Path) -> list[tuple[str, list[str]]]:
    return [
        (read(root / f"reuters/{name}"), topics)
        for name, *topics in map(str.split, read(root / "reuters/cats.txt").splitlines())
    ]


def headlines(root: Path) -> Rows:
    rows = []
    for text, topics in stories(root):
        headline = text.split("\n")[0].replace("&lt;", "<").strip()
        if len(topics) == 1 and topics[0] in TOPICS and len(headline.split()) in SENTENCE_WORDS:
            rows.append((headline.capitalize(), topics[0]))
    return rows


def products(root: Path) -> Rows:
    """A line starts with the opinions in its sentence, as in `size[+2]##It is small.`"""
    rows = []
    for path in sorted(root.glob("product_reviews_?/*.txt")):
        if path.name == "README.txt":
            continue
        for line in read(path).splitlines():
            opinions, _, sentence = line.partition("##")
            signs = set(re.findall(r"\[([+-])\d", opinions))
            if len(signs) == 1:
                rows.append((sentence.strip(), "positive" if "+" in signs else "negative"))
    return rows


def genres(root: Path) -> Rows:
    """A line is a sentence, in which each word is followed by a slash and its part of speech."""
    rows = []
    for name, genre in map(str.split, read(root / "brown/cats.txt").splitlines()):
        if genre not in GENRES:
            continue
        for line in read(root / f"brown/{name}").splitlines():
            words = [tagged.rpartition("/")[0] for tagged in line.split()]
            if len(words) in SENTENCE_WORDS:
                rows.append((" ".join(words), genre))
    return rows


def bug_reports(root: Path) -> Rows:
    """A line is a report's title, tagged as in the Brown Corpus."""
    rows = []
    for project in PROJECTS:
        for line in read(root / f"problem_reports/{project}").splitlines():
            words = [tagged.rpartition("/")[0] for tagged in line.split()]
            if len(words) in SENTENCE_WORDS:
                rows.append((" ".join(words), project))
    return rows


def moods(root: Path) -> Rows:
    """The tweets were collected by their emoticons, which therefore give the labels away."""
    rows = []
    for mood in ("positive", "negative"):
        for line in read(root / f"twitter_samples/{mood}_tweets.json").splitlines():
            rows.append((json.loads(line)["text"], mood))
    return rows


def broadcasts(root: Path, desk: str) -> list[list[str]]:
    """Each story's lines, of which the first is its title."""
    return [
        story.strip().splitlines() for story in re.split(r"\n\s*\n", read(root / f"abc/{desk}.txt").strip())
    ]


def desks(root: Path) -> Rows:
    return [
        (line.strip(), desk)
        for desk in ("rural", "science")
        for story in broadcasts(root, desk)
        for line in story[1:]
    ]


def conversations(root: Path) -> dict[str, Rows]:
    calls = re.findall(r"^[AB]\.\d+: (.*)", read(root / "switchboard/transcript"), re.MULTILINE)
    plays = "".join(map(read, sorted((root / "shakespeare").glob("*.xml"))))
    speeches = [
        " ".join(re.findall(r"<LINE>([^<]*)</LINE>", speech))
        for speech in re.findall(r"<SPEECH>(.*?)</SPEECH>", plays, re.DOTALL)
    ]
    aligned = read(root / "comtrans/alignment-de-en.txt").splitlines()
    translations = zip(aligned[::3], aligned[1::3], strict=False)
    stories = broadcasts(root, "rural") + broadcasts(root, "science")
    tasks = {
        "switchboard": list(pairwise(calls)),
        "shakespeare": list(pairwise(speeches)),
        "translation": [(f"Translate into English: {german}", english) for german, english in translations],
        "stories": [(f"Write a story with the title: {lines[0]}", " ".join(lines[1:3])) for lines in stories],
    }
    return {
        f"instructions/{name}": sampled([row for row in rows if all(map(_is_long_enough, row))])
        for name, rows in tasks.items()
    }


def _is_long_enough(text: str) -> bool:
    return len(text.split()) >= FEWEST_WORDS


def labelled(root: Path) -> dict[str, Rows]:
    questions = (
        line
        for part in ("train", "test")
        for line in read(root / f"qc/{part}.txt").split("\n")
        if line.strip()
    )
    reviews = "".join(read(root / f"pros_cons/Integrated{side}.txt") for side in ("Pros", "Cons"))
    posts = "".join(map(read, sorted((root / "nps_chat").glob("*posts.xml"))))
    sides = {"plot": "objective", "quote": "subjective"}
    return {
        "trec": [(line.split(" ", 1)[1], line.split(":")[0]) for line in questions],
        "pros-cons": [
            (text.strip(), side.lower())
            for side, text in re.findall(r"<(Pros|Cons)>(.*?)</\1>", reviews)
            if len(text.split()) >= 5
        ],
        "subjectivity": [
            (line.strip(), label)
            for name, label in sides.items()
            for line in read(root / f"subjectivity/{name}.tok.gt9.5000").split("\n")
            if line.strip()
        ],
        "reuters": [
            (" ".join(text.split()), own[0])
            for text, own in stories(root)
            if len(own) == 1 and own[0] in TOPICS
        ],
        "chat": [
            (text, act)
            for act, text in re.findall(r'<Post class="(\w+)" user="[^"]*">([^<]*)<', posts)
            if act in ACTS and text.strip()
        ],
        "headlines": headlines(root),
        "products": products(root),
        "genres": genres(root),
        "bugs": bug_reports(root),
        "moods": moods(root),
        "desks": desks(root),
    }


def sampled(rows: Rows) -> Rows:
    rows = list(dict.fromkeys(rows))
    random.Random(0).shuffle(rows)
    return rows[:6000]


def instructions(root: Path) -> dict[str, Rows]:
    lines = (
        line for line in read(root / "wordnet/data.noun").splitlines() if "| " in line and line[0] != " "
    )
    nouns = ((line.split()[4].replace("_", " "), line.split("| ")[1].strip()) for line in lines)
    rng = random.Random(0)
    news = (text.split("\n", 1) for text, _ in stories(root) if len(text.split()) > 50 and "\n" in text)
    entailed = "".join(map(read, (root / "rte").glob("*.xml")))
    pairs = re.findall(r"<t>(.*?)</t>\s*<h>(.*?)</h>", entailed, re.DOTALL)
    scenes = re.split(r"\n\s*\n", read(root / "webtext/overheard.txt"))
    talks = ([line.split(": ", 1)[1] for line in scene.splitlines() if ": " in line] for scene in scenes)
    turns = (both for talk in talks for both in zip(talk[::2], talk[1::2], strict=False))
    return {
        "design-instructions/wordnet": sampled(
            [(rng.choice(ASKING).format(a), b) for a, b in nouns if len(b.split()) > 7]
        ),
        "design-instructions/reuters": sampled(
            [(f"Write a headline for this news: {' '.join(b.split()[:60])}", a.capitalize()) for a, b in news]
        ),
        "design-instructions/rte": sorted(
            {(premise.strip(), hypothesis.strip()) for premise, hypothesis in pairs}
        ),
        "design-instructions/overheard": sampled(
            [both for both in turns if min(len(t.split()) for t in both) > 4]
        ),
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("nltk_data", type=Path, help="the folder with corpora/, unpacked")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    root = args.nltk_data / "corpora"
    for name, rows in labelled(root).items():
        (args.output / name).mkdir(parents=True, exist_ok=True)
        with (args.output / name / "all.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
    for name, rows in (instructions(root) | conversations(root)).items():
        path = args.output / f"{name}.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(
            json.dumps([{"instruction": prompt, "output": response} for prompt, response in rows])
        )
