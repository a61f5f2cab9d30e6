import pytest

from onionlite import load_classifier
from onionlite.repair.learning.student import Student


@pytest.fixture
def student_copies_the_original(monkeypatch, backdoored):
    """A repair that does nothing."""

    def copy(student, *_):
        student.victim = load_classifier(backdoored, truncate=True).victim

    monkeypatch.setattr(Student, "train", copy)
