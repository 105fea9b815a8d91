"""The HTTP API's answers and errors."""

import asyncio
import json
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import hypothesis
import numpy as np
import pytest
import schemathesis
import torch
from huggingface_hub import InferenceClient
from prometheus_client.parser import text_string_to_metric_families
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance
from scipy import special
from synthetic_data import make_classifier, make_multi_label_data, make_topic_data, parse_json_lines

from hybridtc import TextRegressor
from hybridtc.inference.saved_model import SavedPredictor
from hybridtc.serving import protocol
from hybridtc.serving.scheduler import Scheduler

TEXTS = make_topic_data(300, seed=5, noise=0.5)[0]


@pytest.fixture(scope="module")
def client(start_server, saved_model):
    return start_server(saved_model)


@torch.no_grad()
def compute_probabilities(classifier, text_or_pair):
    if isinstance(text_or_pair, str):
        return classifier.predict_proba([text_or_pair])[0]
    inputs = classifier.tokenizer_(*text_or_pair, return_tensors="pt")
    probabilities = classifier.model_(**inputs).logits.softmax(1)[0].numpy()
    return probabilities[[classifier.model_.config.label2id[label] for label in classifier.classes_]]


def assert_scores_match(results, classifier, texts_or_pairs):
    for items, text_or_pair in zip(results, texts_or_pairs, strict=True):
        expected = compute_probabilities(classifier, text_or_pair)
        assert {item["label"]: item["score"] for item in items} == pytest.approx(
            dict(zip(classifier.classes_, expected, strict=True)), abs=1e-5
        )
        assert items == sorted(items, key=lambda item: -item["score"])


def read_metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_predict_accepts_the_inputs_of_text_embeddings_inference(client, classifier):
    def predict(inputs, **options):
        return client.post("/predict", json={"inputs": inputs, "truncate": True, **options}).json()

    assert_scores_match(
        [predict("soup"), predict(["soup"]), predict(["soup", "goal"])], classifier, ["soup", "soup", ("soup", "goal")]
    )
    assert_scores_match(predict([["soup"], ["bank", "loan"], [""]]), classifier, ["soup", ("bank", "loan"), ""])
    assert_scores_match(predict([[text] for text in TEXTS]), classifier, TEXTS)
    logits = [item["score"] for item in predict("soup", raw_scores=True)]
    assert special.softmax(logits) == pytest.approx([item["score"] for item in predict("soup")], abs=1e-6)


def test_inference_client_works_unchanged(client, classifier):
    inference_client = InferenceClient(str(client.base_url))
    assert_scores_match([inference_client.text_classification("the soup")], classifier, ["the soup"])
    (logit,), (probability,) = (
        inference_client.text_classification("the soup", top_k=1, function_to_apply=name)
        for name in ("none", "sigmoid")
    )
    assert (probability.label, probability.score) == ("food", pytest.approx(special.expit(logit.score)))


def test_concurrent_requests_get_their_own_scores(client, classifier):
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(lambda text: client.post("/predict", json={"inputs": text}).json(), TEXTS))
    assert_scores_match(results, classifier, TEXTS)


@pytest.mark.parametrize("text_length", [1, 20_000])  # on the event loop, and on a thread
def test_scheduler_shares_one_call_among_requests_with_equal_options(text_length):
    calls = []

    def add_suffix(texts, suffix):
        calls.append(len(texts))
        return [text + suffix for text in texts]

    async def submit_requests():
        scheduler = Scheduler()
        requests = [
            scheduler.map_texts(add_suffix, [str(index)] * 2, text_length, "ab"[index % 2]) for index in range(40)
        ]
        requests.pop().cancel()
        return await asyncio.gather(*requests)

    assert asyncio.run(submit_requests()) == [[f"{index}{'ab'[index % 2]}"] * 2 for index in range(39)]
    assert calls == [40, 40]


def test_records_match_the_predict_command(start_server, cli, tmp_path):
    texts, labels = make_multi_label_data(300, 5)
    records = [{"Subject": text[:12], "body": text[12:], "id": index} for index, text in enumerate(texts)]
    make_classifier().fit([{"Subject": "", "body": text} for text in texts], labels).save_pretrained("model")
    records += [{"Subject": None, "body": "word1"}, {"Subject": "", "body": ""}, {"Subject": 7, "body": "word2"}]
    (tmp_path / "records.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    expected = parse_json_lines(cli("predict", "model", "records.jsonl", "--top-k", "2").stdout)

    client = start_server(tmp_path / "model")
    assert client.post("/records", json={"records": records, "top_k": 2}).json() == {"predictions": expected}
    variants = [{"subject": "word1", "BODY": "word2"}, {"text": "word1 word2"}]
    first, second = client.post("/records", json={"records": variants}).json()["predictions"]
    assert first == second
    response = client.post("/records", json={"records": [records[0], {"subjekt": "a", "body": "b"}]})
    assert response.status_code == 422 and "records[1] has no field 'Subject'" in response.json()["error"]


def test_regression_model_is_served(start_server, saved_regressor):
    client, (expected,) = (
        start_server(saved_regressor),
        TextRegressor.from_pretrained(saved_regressor).predict(["soup"]),
    )
    assert client.post("/predict", json={"inputs": "soup"}).json() == [{"label": "score", "score": expected}]
    (prediction,) = client.post("/records", json={"records": [{"text": "soup"}]}).json()["predictions"]
    assert prediction == {"score": pytest.approx(expected), "decided": True}
    assert client.post("/explain", json={"text": "soup"}).json()["score"] == expected
    assert read_metrics(client)["hybridtc_score_sum",] == pytest.approx(2 * expected)


def test_metrics_count_labels_undecided_texts_and_unknown_words(start_server, saved_model):
    client = start_server(saved_model)
    client.post("/", json={"inputs": ["the soup, zzqxv!", "bread and cheese", "goal team", "совсем другой язык"]})
    client.post("/explain", json={"text": "bank"})
    client.post("/predict", json={})
    expected = {
        ("hybridtc_texts_total",): 4,
        ("hybridtc_undecided_texts_total",): 1,
        ("hybridtc_words_total",): 11,
        ("hybridtc_unknown_words_total",): 4,
        ("hybridtc_predictions_total", "food"): 2,
        ("hybridtc_predictions_total", "money"): 0,
        ("hybridtc_request_duration_seconds_count", "/predict", "422"): 1,
    }
    assert read_metrics(client).items() >= expected.items()


def test_info_describes_the_model_without_its_path(client, saved_model):
    response = client.get("/info")
    assert response.json()["model_type"]["classifier"]["id2label"] == {"0": "food", "1": "money", "2": "sport"}
    assert str(saved_model.parent) not in response.text


def test_api_key_guards_every_route_that_describes_the_model(start_server, saved_model):
    client = start_server(saved_model, "secret")
    for route in ("POST /", "POST /predict", "POST /records", "POST /explain", "GET /info", "GET /metrics"):
        for authorization in (b"", b"Bearer", b"Bearer secre", b"Basic secret", b"Bearer \xff"):
            response = client.request(*route.split(), headers={b"Authorization": authorization})
            assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert all(
        "food" not in client.get(path).raise_for_status().text for path in ("/", "/health", "/docs", "/openapi.json")
    )
    assert InferenceClient(str(client.base_url), token="secret").text_classification("soup")[0].label == "food"


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("POST /predict", b"", 400),
        ("POST /predict", b'{"inputs": "\xff"}', 400),
        ("POST /predict", b'{"inputs": "\\ud800"}', 400),
        ("POST /records", b'{"records": [{"text": ' + b"[" * 500_000, 400),
        ("POST /predict", {"inputs": []}, 422),
        ("POST /predict", {"inputs": ["a", "b", "c"]}, 422),
        ("POST /predict", {"inputs": ["a", ["b"]]}, 422),
        ("POST /", {"inputs": "a", "parameters": {"top_k": 0}}, 422),
        ("POST /records", {"records": [{"text": ["a"]}]}, 422),
        ("POST /explain", {"text": "a", "label": "absent"}, 422),
        ("POST /", {"inputs": [""] * (protocol.MAX_BATCH_TEXTS + 1)}, 413),
        ("POST /predict", {"inputs": "a" * (protocol.MAX_TEXT_CHARACTERS + 1)}, 413),
        ("POST /explain", {"text": "a" * (protocol.MAX_EXPLAINED_CHARACTERS + 1)}, 413),
        ("POST /predict", b" " * (protocol.MAX_BODY_BYTES + 1), 413),
        ("POST /predict", [b" " * protocol.MAX_BODY_BYTES] * 2, 413),  # in chunks, with no Content-Length
        ("GET /predict", b"", 405),
        ("GET /absent", b"", 404),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_invalid_request_gets_a_json_error(client, route, body, status):
    response = client.request(*route.split(), **{"json" if isinstance(body, dict) else "content": body})
    assert (response.status_code, response.json()["error_type"]) == (status, "validation")


@pytest.mark.parametrize("path", ["/", "/predict", "/records", "/explain"])
def test_generated_requests_give_no_server_error(client, path):
    operation = schemathesis.openapi.from_dict(client.get("/openapi.json").json())[path]["POST"]
    cases = hypothesis.strategies.one_of(operation.as_strategy(mode) for mode in schemathesis.GenerationMode)

    @hypothesis.settings(
        max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
    )
    @hypothesis.given(cases)
    def check_case(case):
        response = case.call(str(client.base_url))
        assert response.status_code < 500
        case.validate_response(response, checks=[not_a_server_error, response_schema_conformance])

    check_case()


def test_huge_text_stalls_no_other_request_and_backlog_is_bounded(client, monkeypatch):
    has_started, can_finish, compute_logits = threading.Event(), threading.Event(), SavedPredictor.compute_logits

    def compute_slowly(predictor, texts):
        if len(texts.ids) > 100_000:
            has_started.set()
            can_finish.wait(60)
        return compute_logits(predictor, texts)

    def post_text(text):
        return client.post("/predict", json={"inputs": text})

    monkeypatch.setattr(SavedPredictor, "compute_logits", compute_slowly)
    with ThreadPoolExecutor() as pool:
        huge_request = pool.submit(client.post, "/", json={"inputs": ["soup " * 50_000] * 3})
        has_started.wait(60)
        statuses = [post_text("soup").status_code, post_text("soup " * 10_000).status_code]
        monkeypatch.setattr(protocol, "MAX_BACKLOG_BYTES", 750_000)
        statuses += [post_text("soup").status_code, post_text("soup " * 10_000).status_code]
        monkeypatch.setattr(protocol, "MAX_BACKLOG_REQUESTS", 1)
        rejection = post_text("soup")
        can_finish.set()
    assert statuses == [200, 200, 200, 503]
    assert (rejection.json()["error_type"], rejection.headers["Retry-After"]) == ("overloaded", "1")
    assert huge_request.result().json()[0][0]["label"] == "food"
    assert post_text("soup " * 10_000).status_code == 200


def test_stalled_upload_times_out(client, monkeypatch):
    monkeypatch.setattr(protocol, "BODY_TIMEOUT_SECONDS", 0.05)
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{")
        assert connection.recv(1000).startswith(b"HTTP/1.1 408")


def test_unexpected_error_is_logged_without_the_text(client, monkeypatch, caplog):
    monkeypatch.setattr(SavedPredictor, "compute_logits", lambda *_: np.float32("private words"))
    with caplog.at_level(logging.ERROR):
        response = client.post("/predict", json={"inputs": "private words"})
    assert (response.status_code, response.json()["error_type"]) == (500, "backend")
    assert "ValueError" in caplog.text and "private" not in caplog.text
