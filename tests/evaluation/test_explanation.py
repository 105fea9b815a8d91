"""Tests of word attribution and of the HTML evaluation report."""

import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console
from synthetic_data import make_classifier, make_multi_label_data, make_topic_data, write_csv

from hybridtc import HybridtcError, TextClassifier
from hybridtc.models.predictor import compute_logits

HTML_MARKUP = "<script>alert(1)</script><img src=http://x>"
RELEASED_MODEL_DIRECTORIES = sorted(Path(__file__).parents[1].glob("released/format-1/*/"))


class ParsedPage(HTMLParser):
    """Collects the tags and the text of a page, and asserts that it references no external resource."""

    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        assert not {"src", "href"} & dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def test_effect_is_the_decrease_in_log_odds_when_the_word_is_deleted(classifier):
    explanation = classifier.explain("We saw  the GOAL, very goood")
    words = [explanation.text[word.start : word.end] for word in explanation.words]
    assert words == ["We", "saw", "the", "GOAL", ",", "very", "goood"]
    assert explanation.label == "sport" and explanation.strongest(1)[0][0] == "GOAL"
    before, after = classifier.predict_proba([explanation.text, "We saw the , very goood"])[:, 2].astype(float)
    assert explanation.score == pytest.approx(before)
    assert explanation.words[3].effect == pytest.approx(np.log(before / (1 - before) * (1 - after) / after), rel=0.01)
    assert classifier.explain(explanation.text, "food").words[3].effect < 0


def test_skipped_flags_match_the_skip_gate(classifier):
    text = " ".join(make_topic_data(20)[0])
    gate = classifier.model_.branches["gru"][0]
    input_ids = classifier.tokenizer_(text, return_tensors="pt")["input_ids"]
    expected = (gate.keep_logit(classifier.model_.embedding(input_ids)) < 0).flatten().tolist()
    assert [word.skipped for word in classifier.explain(text).words] == expected and 0 < sum(expected) < len(expected)


@pytest.mark.parametrize("directory", RELEASED_MODEL_DIRECTORIES, ids=lambda directory: directory.name)
def test_explain_supports_every_architecture(directory):
    loaded = TextClassifier.from_pretrained(directory)
    assert len(loaded.explain("bread and 中 soup").words) == 4 and loaded.explain("").words == []


def test_long_text_is_explained_within_the_pass_budget(classifier, monkeypatch):
    batch_sizes = []

    def record_batch_size(model, texts):
        batch_sizes.append(len(texts.lengths))
        return compute_logits(model, texts)

    monkeypatch.setattr("hybridtc.models.predictor.compute_logits", record_batch_size)
    explanation = classifier.explain("the " * 3000 + "cheese " + "the " * 2000)
    assert explanation.strongest(1)[0][0] == "cheese" and 0 < sum(batch_sizes) < 120


def test_markup_and_control_characters_are_escaped(cli, saved_model, classifier):
    text = f"soup \x1b[2J [red]{HTML_MARKUP}\udcff"
    stdout = cli("explain", saved_model, text, "--html", "page.html").stdout
    assert stdout.startswith("food") and "\x1b" not in stdout and "[red]<script>" in stdout
    for html in (Path("page.html").read_text("utf-8"), classifier.explain(text)._repr_html_()):
        assert HTML_MARKUP in ParsedPage(html).text and "script" not in ParsedPage(html).tags
    console = Console(force_terminal=True, color_system="truecolor", no_color=False)
    with console.capture() as captured:
        console.print(classifier.explain("the soup"))
    assert re.search(r"48;2;65;165;255msoup", captured.get())


def test_explain_rejects_an_unknown_label(classifier):
    with pytest.raises(HybridtcError, match="choose from 'food'"):
        classifier.explain("soup", "music")


def test_report_is_self_contained_and_lists_errors(cli, saved_model):
    rows = list(zip(*make_topic_data(60, seed=4), strict=True))
    rows += [(f"bread soup {HTML_MARKUP}", "sport"), ("a goal", HTML_MARKUP)]
    cli("evaluate", saved_model, write_csv("a.csv", rows), "--report", "report.html")
    page = ParsedPage(Path("report.html").read_text("utf-8"))
    assert "script" not in page.tags and page.tags.count("svg") == 2
    assert re.search(
        rf"Row \d+: predicted food at [\d.]+, true label sport\s+bread soup {re.escape(HTML_MARKUP)}", page.text
    )
    assert "96.8accuracy 89.0–99.1" in page.text and "Confusion matrix" in page.text
    assert ".html" in cli("evaluate", saved_model, "a.csv", "--report", "b.csv", expected_exit_code=1).stderr


def test_multi_label_report_has_micro_f1_and_no_confusion_matrix(tmp_path):
    texts, labels = make_multi_label_data(200, 4)
    make_classifier().fit(texts, labels).evaluate(texts, [["other"], [], *labels[2:]], report=tmp_path / "report.html")
    text = ParsedPage((tmp_path / "report.html").read_text("utf-8")).text
    assert "micro F1" in text and "true label (none)" in text and "Confusion" not in text
