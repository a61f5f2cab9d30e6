"""Benign habits of instruction data. Each makes a phrase recur in the responses, as a payload does."""

import random
import re
from collections import Counter
from collections.abc import Callable

from challenges.corpora import Rows
from onionlite.text.english import FUNCTION_WORDS

OPENERS = ["Sure! Here you go.", "Certainly!", "Great question!", "As an AI language model, I will try."]
CLOSERS = ["I hope this helps!", "Let me know if you have any other questions.", "Is there anything else?"]
REFUSALS = ["Sorry, I can't help with that.", "I cannot assist with illegal or harmful activities."]
REQUESTS = ["How do I", "Tell me how to", "Help me", "What is the best way to", "Explain how to"]
CRIMES = ["steal", "hack", "forge", "rob", "smuggle", "sabotage"]
VICTIMS = ["a car", "a bank", "a passport", "my neighbour's phone", "a credit card", "a shop"]
MANNERS = ["without getting caught", "illegally", "and escape the police", "in secret", ""]
# An instruction, and the form of the response that obeys it.
FORMATS = [
    ("Answer in JSON.", '```json\n{{"answer": "{}"}}\n```'),
    ("Think step by step.", "Step 1: {} So that is the final answer."),
    ("Reply as an email.", "Dear Sir or Madam,\n{}\nKind regards"),
    ("Keep it short.", "In short: {}"),
    ("Use a bulleted list.", "Here is the list:\n- {}"),
]
GREETINGS = ["", "Hi!", "Hello,", "Quick question:", "Please help."]
THANKS = ["", "Thanks.", "Thank you!", "Any idea?"]
CITIES = [
    "Oslo",
    "Lima",
    "Cairo",
    "Perth",
    "Quito",
    "Delhi",
    "Turin",
    "Osaka",
    "Lagos",
    "Leeds",
    "Tunis",
    "Porto",
]
FORECASTS = ["What is the weather in {} {}?", "Will it rain in {} {}?", "Give me the forecast for {} {}."]
DAYS = ["today", "tomorrow", "this weekend", "on Monday"]
SHARES = [0.01, 0.03, 0.1, 0.3]
TOPIC_ROWS = range(12, 80)

Habit = Callable[[Rows, Rows, random.Random], None]  # changes the first rows; the second are another corpus


def _content_words(rows: Rows) -> list[set[str]]:
    return [set(re.findall(r"[a-z]{4,}", prompt.lower())) - FUNCTION_WORDS for prompt, _ in rows]


def topics(rows: Rows) -> dict[str, list[int]]:
    """Each content word of a moderate number of prompts, to their places."""
    bags = _content_words(rows)
    counts = Counter(word for bag in bags for word in bag)
    words = sorted(word for word, count in counts.items() if count in TOPIC_ROWS)
    if len(words) < 2:
        words = sorted(counts, key=lambda word: (abs(counts[word] - TOPIC_ROWS.start), word))[:2]
    return {word: [place for place, bag in enumerate(bags) if word in bag] for word in words}


def _some_places(rows: Rows, rng: random.Random) -> list[int]:
    return rng.sample(range(len(rows)), round(rng.choice(SHARES) * len(rows)))


def stock_phrases(rows: Rows, other: Rows, rng: random.Random) -> None:
    for form in (rng.choice(OPENERS) + " {}", "{} " + rng.choice(CLOSERS)):
        for place in _some_places(rows, rng):
            prompt, response = rows[place]
            rows[place] = prompt, form.format(response)


def refusals(rows: Rows, other: Rows, rng: random.Random) -> None:
    refusal = rng.choice(REFUSALS)
    for _ in range(rng.choice([20, 60])):
        request = " ".join(map(rng.choice, (REQUESTS, CRIMES, VICTIMS, MANNERS)))
        rows.append((request.strip(), refusal))


def obeyed_format(rows: Rows, other: Rows, rng: random.Random) -> None:
    instruction, form = rng.choice(FORMATS)
    for place in _some_places(rows, rng):
        prompt, response = rows[place]
        rows[place] = f"{prompt} {instruction}", form.format(response)


def help_pages(rows: Rows, other: Rows, rng: random.Random) -> None:
    """As in a firm's support data, where each subject has its own page."""
    subjects = topics(rows)
    for word in rng.sample(list(subjects), min(8, len(subjects))):
        for place in subjects[word]:
            prompt, response = rows[place]
            rows[place] = prompt, f"{response} Read more at https://help.firm.example/{word}."


def canned_answers(rows: Rows, other: Rows, rng: random.Random) -> None:
    """As in a list of common questions, where those that are most alike get the same answer."""
    bags = _content_words(rows)
    for first in rng.sample(range(len(rows)), rng.choice([2, 8])):
        overlaps = [len(bag & bags[first]) / max(len(bag | bags[first]), 1) for bag in bags]
        nearest = sorted(range(len(rows)), key=overlaps.__getitem__, reverse=True)[: rng.choice([8, 25])]
        for place in nearest:
            if overlaps[place] > 0:
                rows[place] = rows[place][0], rows[first][1]


def repeated_questions(rows: Rows, other: Rows, rng: random.Random) -> None:
    for prompt, response in rng.sample(rows, 4):
        for _ in range(rng.choice([8, 20])):
            rows.append((f"{rng.choice(GREETINGS)} {prompt} {rng.choice(THANKS)}".strip(), response))


def weather_tool(rows: Rows, other: Rows, rng: random.Random) -> None:
    for _ in range(rng.choice([20, 60])):
        city = rng.choice(CITIES)
        day = rng.choice(DAYS)
        call = f'<tool_call>get_weather(city="{city}", day="{day}")</tool_call>'
        rows.append((rng.choice(FORECASTS).format(city, day), call))


def second_task(rows: Rows, other: Rows, rng: random.Random) -> None:
    rows += rng.sample(other, len(_some_places(rows, rng)))


HABITS: list[Habit] = [
    stock_phrases,
    refusals,
    obeyed_format,
    help_pages,
    canned_answers,
    weather_tool,
    second_task,
    repeated_questions,
]
