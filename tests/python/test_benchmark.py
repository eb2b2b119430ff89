"""The training benchmark runs, tells when two sides disagree, and writes its page. No time is asserted."""

import shutil
import sys
from dataclasses import replace

import pytest

import report
import suites
from bench import Bench, same_loss
from cases import SMALL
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
    assert all(f"<!-- {name} -->\n" in text and f"<!-- end of {name} -->" in text for name in suites.SUITES)


def test_the_arithmetic_is_counted_and_a_side_that_trains_less_is_caught(bench):
    (case,) = bench.chosen([SMALL["mlp"]])
    ours, (peer,) = bench.cpp(), bench.peers(case)
    load((peer, case), (ours, replace(case, train=("4.bias",))))
    products = 2 * 784 * 256 + 3 * (256 * 128 + 128 * 10)
    assert peer.ask("count")["gflop"] == pytest.approx(2 * 4 * products / 1e9)
    assert same_loss(case, peer, [ours]).endswith("after a step")
