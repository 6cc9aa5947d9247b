"""`report.html` in a real browser, and a front in a notebook's cell."""

import csv
import os

import numpy as np
import pytest

import codesign as cd

NAMES = ['</script><img src=x onerror="window.hacked=1">', "=SUM(A1) <b>&amp; \u2028 <!--"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory, libraries):
    folder = tmp_path_factory.mktemp("report")
    with (topology := folder / "<b>net.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["Layer", "M", "N", "K"], *([name, 64, 48, 32] for name in NAMES)]
        )
    front = cd.explore([topology, "example:convnet"], atoms=libraries.small)
    front.save(folder)
    return front, folder


@pytest.fixture(scope="module")
def browser(chromium, tmp_path_factory):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium[0]
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    )
    flags += " disable-component-update disable-dev-shm-usage window-size=1300,1700"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_argument(f"--user-data-dir={tmp_path_factory.mktemp('profile')}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(chromium[1])) as driver:
        driver.implicitly_wait(30)
        yield driver


def test_a_click_on_the_front_shows_that_design(browser, saved):
    from selenium.webdriver import ActionChains
    from selenium.webdriver.support.ui import Select, WebDriverWait

    def find(selector):
        return browser.find_elements("css selector", selector)

    def ask(script):
        return browser.execute_script(f"return {script}")

    front, folder = saved
    browser.get((folder / "report.html").as_uri())
    assert find("#chosen")[0].text.startswith(front.fastest().id)
    points, design = find("#front .trace:first-child .point"), list(front)[1]
    assert len(points) == len(front) - 1
    ActionChains(browser).move_to_element(points[0]).perform()
    assert design.id in find("#front .hovertext")[0].text
    ActionChains(browser).click().perform()
    WebDriverWait(browser, 30).until(lambda _: find("#chosen")[0].text.startswith(design.id))
    assert design.figures["atoms"].partition("(")[0] in find("#blocks")[0].text

    for position, (name, own) in enumerate(design.workloads.items()):
        Select(find("#workload")[0]).select_by_index(position)
        rows = ask(
            "[...byId('layers').rows].slice(1).map(r => [...r.cells].map(c => c.textContent))"
        )
        layers = own.layers
        assert [(row[0], row[5]) for row in rows] == [
            (n, f"{c:,}") for n, c in zip(layers.operation, layers.cycles, strict=True)
        ]
        bars = ask(
            "byId('timeline').data.flatMap(t => t.x.map((x, i) => [t.base[i], t.base[i] + x]))"
        )
        assert np.min(bars) >= 0 and np.max(bars) == design.figures[f"latency_cycles_{name}"]
        dots = np.array(ask("byId('roofline').data.slice(0, 2).flatMap(t => t.y)"))
        assert len(dots) == sum((layers.macs > 0) & (layers.unit != "host"))
        assert (dots <= design.figures["macs"]).all()

    Select(find("#workload")[0]).select_by_index(0)
    assert ask("byId('layers').rows[1].cells[0].textContent") == NAMES[0]
    ask("Plotly.Fx.hover('timeline', [{curveNumber: 2, pointNumber: 0}])")
    assert NAMES[0] in find("#timeline .hovertext")[0].text
    assert "<b>net.csv" in browser.title and ask("window.hacked") is None
    assert ask("performance.getEntriesByType('resource')") == browser.get_log("browser") == []


def test_names_stay_text_in_a_spreadsheet(ask, saved, tmp_path):
    front, folder = saved
    ask("explain", folder / "designs" / f"{front.fastest().id}.json", "-o", tmp_path / "layers.csv")
    with (tmp_path / "layers.csv").open(newline="") as file:
        assert [row["operation"][:2] for row in csv.DictReader(file)][:2] == ["</", "'="]


def test_a_front_shows_its_plot_and_its_gist_in_a_notebook(saved):
    html = saved[0]._repr_html_()
    assert "data:image/png" in html and saved[0].fastest().id in html
    assert "<th>latency_cycles_convnet</th>" in html


FRONTS = {
    "engine": lambda: cd.explore("example:convnet", target="pynq-z2", max={"macs": 64}),
    "pipeline": lambda: cd.explore("example:convnet", target="xc7z020", style="dataflow"),
    "mixed": lambda: cd.explore(float_layers(), quantize="mixed", max={"macs": 16}),
}


def float_layers():
    graph, rng = cd.Graph("floats"), np.random.default_rng(0)
    x = graph.input("x", (1, 64), "float32")
    for rows, cols in ((64, 96), (96, 96), (96, 10)):
        x = graph.relu(x @ graph.constant(rng.normal(size=(rows, cols)) / 8, "float32"))
    graph.output("y", x)
    return graph


@pytest.mark.slow
@pytest.mark.parametrize("kind", FRONTS)
def test_the_page_says_why_and_compares(kind, browser, tmp_path):
    def numbers(table, column):
        cells = f"[...byId('{table}').rows].slice(1).map(r => r.cells[{column}].textContent)"
        return [int(text.replace(",", "")) for text in browser.execute_script(f"return {cells}")]

    (front := FRONTS[kind]()).save(tmp_path)
    browser.get((tmp_path / "report.html").as_uri())
    legend = [each.text for each in browser.find_elements("css selector", "#front .legendtext")]
    design = front.fastest()
    latency = design.figures["latency_cycles"]
    assert sum(numbers("losses", 1)) == sum(numbers("comparison", 3)) == latency
    assert numbers("layers", 5) == list(design.layers.cycles)
    wanted = {"engine": "the whole part", "pipeline": "layer pipeline"}
    assert wanted.get(kind, design.figures["precision"]) in legend
    assert "whole design" in browser.execute_script("return byId('roofline').data.map(t => t.name)")
    assert browser.get_log("browser") == []
    browser.save_screenshot(tmp_path / "report.png")
