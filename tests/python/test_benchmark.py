"""The benchmarks run, tell when two sides disagree, and write their page. No time is asserted."""

import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

import infer_suites
import lazulite as lz
import report
import suites
from bench import Bench, same_loss
from cases import SMALL
from infer_bench import OURS, InferenceBench, verdict
from infer_files import Files
from sides import load


@pytest.fixture(scope="module")
def bench():
    bench = Bench(
        threads=1, rounds=1, seconds=0, budget=0, batch=4, filters=["mlp"], pythons=[sys.executable]
    )
    yield bench
    bench.stop()


def test_the_main_table_and_its_chart_replace_those_of_the_page(bench, tmp_path):
    table = report.Table("main")
    suites.main(bench, table)
    assert [(row[0], row[-1]) for row in table.rows[2:]] == [("mlp (4)", "yes")]

    page, chart = tmp_path / "page.md", tmp_path / "chart.svg"
    shutil.copy(report.PAGE, page)
    table.write(page, chart)
    text = page.read_text()
    assert table.markdown() in text
    assert text.split("<!-- end of main -->")[1] == report.PAGE.read_text().split("<!-- end of main -->")[1]
    assert "mlp (4)" in chart.read_text()


def test_the_page_has_a_place_for_every_suite():
    text = report.PAGE.read_text()
    for name in (*suites.SUITES, *infer_suites.SUITES):
        assert text.count(f"<!-- {name} -->\n") == text.count(f"<!-- end of {name} -->") == 1


def test_the_arithmetic_is_counted_and_a_side_that_trains_less_is_caught(bench):
    (case,) = bench.chosen([SMALL["mlp"]])
    ours, (peer,) = bench.cpp(), bench.peers(case)
    load((peer, case), (ours, replace(case, train=("4.bias",))))
    products = 2 * 784 * 256 + 3 * (256 * 128 + 128 * 10)
    assert peer.ask("count")["gflop"] == pytest.approx(2 * 4 * products / 1e9)
    assert same_loss(case, peer, [ours]).endswith("after a step")


def test_inference_checks_answers_and_shows_a_peer_that_takes_no_part(tmp_path):
    names = ["cpp", "python", "onnxruntime", "ncnn", "mnn"]
    bench = InferenceBench(1, 1, 0.01, 0, None, ["mlp"], [], files=Files(tmp_path), names=names)
    model, x = lz.nn.Linear(784, 10), np.ones((1, 784), np.float32)
    lz.save(model, tmp_path / "mlp_1.onnx", inputs=[lz.input(x.shape, name="x")], output_names=["y"])
    save_file({"x": x, "y": model(x).numpy()}, tmp_path / "mlp_1.safetensors")
    (tmp_path / "mlp_1.mnn.failed").touch()
    (tmp_path / "mlp_1.ncnn.param").touch()
    try:
        table = report.Table("batch1")
        infer_suites.batch1(bench, table)
        label, *_, ncnn, mnn, speed_ups, error = table.rows[2]
        assert (label, ncnn, mnn, speed_ups.count("/")) == ("mlp (1)", "cannot run", "cannot convert", 1)
        assert float(error) < 1e-5

        save_file({"x": x, "y": 1.01 * model(x).numpy()}, tmp_path / "mlp_1.safetensors")
        (case,) = bench.exported([SMALL["mlp"]], 1)
        _, answer = bench.start(OURS["cpp"], case, tmp_path / "mlp_1.onnx")
        assert verdict([answer["error"]]).startswith("NO")
    finally:
        bench.stop()
