import base64
import io
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from games import Relay, play_parallel
from gymnasium import spaces
from looking import SAMPLES, episode, refusal, run, write
from PIL import Image

import recorder
from recorder.review.report import leaves
from recorder.review.report.charts import Axis

MARKUP = '"></title></svg><script>document.title="run"</script><img src=x>{{7*7}}'


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(path="ds", options=""):
    assert run(f"report {path} {options}").stdout == "Wrote report.html\n"
    page = Path("report.html").read_text(encoding="utf-8").replace("\N{MINUS SIGN}", "-")
    assert not re.search(r' (d|x|y)="[^"]*(nan|inf)', page)
    return page


def text_of(page):
    return " ".join(re.sub(r"<[^>]*>", " ", page.partition("</head>")[2]).split())


def figure(page, title, after=""):
    return page.partition(after or "<body>")[2].split(f"<span>{title}</span>")[1].split("</svg>")[0]


def x_values(svg, pixels):
    """Read places off the chart's own x axis, as a person would."""
    ticks = np.array(re.findall(r'<text x="([\d.]+)" y="[\d.]+">(-?[\d.]+)<', svg), float)
    return np.polyval(np.polyfit(*ticks.T, 1), pixels)


def y_values(svg, pixels):
    ticks = np.array(re.findall(r'<text class="y" x="\d+" y="([\d.]+)">(-?[\d.]+)<', svg), float)
    return np.polyval(np.polyfit(*ticks.T, 1), pixels)


def bars(svg):
    """The value under the middle of each bar, and the pixel at its top."""
    left, top, right = np.array(re.findall(r"M([\d.]+) \d+V([\d.]+)H([\d.]+)", svg), float).T
    return x_values(svg, (left + right) / 2).round(1).tolist(), top


def points(svg, style):
    path = re.search(f'class="{style}[^"]*" d="([^"]*)"', svg)[1]
    xs, ys = np.array(re.findall(r"[ML]([\d.]+) ([\d.]+)", path), float).T
    return np.stack([x_values(svg, xs), y_values(svg, ys)], axis=1).round(1).tolist()


def test_the_charts_read_back_as_the_data():
    rewards = [[1, 2], [-2], [1, 1, 1], [4, 0, 1, 2], [5]]
    write("ds", [episode([50], "interrupted"), *map(episode, rewards)])
    page = report()
    for title, wanted in (
        ("Episodes by return", {-2: 1, 3: 2, 5: 1, 7: 1}),
        ("Episodes by length", {1: 2, 2: 1, 3: 1, 4: 1}),
    ):
        values, tops = bars(svg := figure(page, title))
        assert dict(zip(values, y_values(svg, tops).round(1), strict=True)) == wanted
    order = points(figure(page, "Return over recording order"), "dots")
    assert order == [[1, 3], [2, -2], [3, 3], [4, 7], [5, 5]]
    assert bars(figure(page, "[1]"))[0] == [-4, -3, -2, -1, 0]
    best = points(figure(page, "reward so far"), "line")
    assert best == [[0, 0], [1, 4], [2, 4], [3, 5], [4, 7]]
    ranks = re.findall(r"(Best|Median|Worst) episode (\d) · return (-?\d)", text_of(page))
    assert ranks == [("Best", "4", "7"), ("Median", "1", "3"), ("Worst", "2", "-2")]


def test_a_sample_leaves_out_unknown_final_observations(monkeypatch):
    unknown = {"has_final_observation": False}
    ds = write("ds", [episode([1] * 3, **unknown), episode([1]), episode([1], **unknown)] * 5)
    leaf = leaves.plotted_leaves(ds)[0]
    known = [8 * n + row for n in range(5) for row in (0, 1, 2, 4, 5, 6)]
    assert leaves._sample(ds, leaf)[0].tolist() == known
    monkeypatch.setattr(leaves, "_MOST_ROWS", 20)
    rows = set(leaves._sample(ds, leaf)[0].tolist())
    assert len(rows) == 20 and rows < set(known)
    assert "20 of 30 rows of observations" in text_of(report())


def test_frames_are_in_the_page():
    frames = np.random.default_rng(0).integers(0, 256, (15, 32, 40, 3), np.uint8)
    write("ds", [episode([1] * 14, observations=frames)])
    sources = re.findall(r'src="data:image/png;base64,([^"]*)"', report())
    mean, _, *strip = (np.array(Image.open(io.BytesIO(base64.b64decode(s)))) for s in sources)
    assert np.abs(mean - frames.mean(axis=0)).max() <= 0.5
    np.testing.assert_array_equal(strip, frames[::2])


def test_findings_name_their_episodes():
    broken = np.array([[0, 1], [np.nan, np.inf]], np.float32)
    ds = write("ds", [episode([1]), episode([np.nan]), episode([2], observations=broken)])
    text, findings = text_of(report()), recorder.check_dataset(ds)["findings"]
    assert findings and all(finding["message"] in text for finding in findings)
    assert "Episode 2." in text and "1 not finite" in text and "passed" not in text


def test_damage_is_reported_and_not_drawn(tmp_path):
    shutil.copytree(SAMPLES / "cartpole", "ds")
    [shard] = Path("ds/shards").iterdir()
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)
    page = report()
    assert f"error shards/{shard.name} is damaged" in text_of(page)
    assert "Distributions" not in page and str(tmp_path) not in page


@pytest.mark.parametrize(
    "returns",
    [[], [0], [np.nan], [np.inf, 1], [-1e308, 1e308], [0.3, 0.1 + 0.2], [1e-320, 0], [2e17] * 2],
    ids=str,
)
def test_odd_values_still_make_a_page(returns):
    parts = [{"observations": np.array([value, value], float)} for value in returns]
    write("ds", [episode([v], **part) for v, part in zip(returns, parts, strict=True)])
    assert f"episodes {len(returns)} steps" in text_of(report())


@pytest.mark.parametrize("span", [(0, 1), (-4.5, 4.6), (0.26, 0.27), (1e6, 1e6 + 3), (-3e9, 1e-9)])
def test_ticks_are_few_and_distinct(span):
    labels = [label for _, label in Axis(*span, 0, 100).ticks(5)]
    assert 2 <= len(set(labels)) == len(labels) <= 5


def test_a_large_dataset_makes_a_small_page():
    with recorder.Writer("ds") as writer:
        rewards = np.arange(20_000.0)[None]
        ended = np.ones(rewards.shape, bool)
        rows = {"observations": rewards, "actions": rewards, "next_observations": -rewards}
        writer.add_rollout(rewards=rewards, terminations=ended, truncations=~ended, **rows)
    page = report()
    assert len(page) < 60_000 and "mean of each 200" in page


def test_every_kind_of_space_is_named():
    space = spaces.Dict(
        wide=spaces.Box(-1, 1, (600,)),
        word=spaces.Text(1, charset="a"),
        ragged=spaces.Sequence(spaces.Discrete(3)),
        flags=spaces.MultiBinary(2),
        none=spaces.Box(0, 1, (0,)),
        seed=0,
    )
    buffer = recorder.EpisodeBuffer(space.sample(), observation_space=space)
    write("ds", [buffer.add_step(0, space.sample(), 1, True, False)], observation_space=space)
    text = text_of(report())
    assert "The first 512 of 600 dimensions" in text and "observations/word 100.0% a" in text
    assert "observations/ragged Not plotted" in text


def test_each_agent_has_a_section():
    with recorder.record(Relay(), "ds") as env:
        play_parallel(env, seed=0, ticks=1)
        play_parallel(env, seed=0)
    text = text_of(report())
    assert "joiner: Best, median and worst Best game 1 · return 1,020 · 4 steps" in text
    assert "idler: Best, median and worst Best game 1 · return 306 · 0 steps" in text
    text = text_of(report(options="--agent leaver --force"))
    assert "leaver: Distributions" in text and "joiner: Distributions" not in text


def test_nothing_is_replaced_unasked():
    write("ds", [episode([1])])
    Path("report.html").write_text("mine")
    assert "--force" in refusal("report ds")
    assert "must end in .html" in refusal("report ds -o report.pdf")
    assert Path("report.html").read_text() == "mine"


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_chromium_draws_the_page_and_its_text_stays_text(tmp_path):
    observations = {MARKUP: np.array([0, np.nan, 2]), "mission": [MARKUP] * 3}
    metadata = {"description": MARKUP, "author": MARKUP, MARKUP: MARKUP + "\ud800"}
    write("<b>", [episode([n, 1], observations=observations) for n in range(3)], metadata=metadata)
    report("'<b>'")
    command = [
        *("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--window-size=1120,1200"),
        *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
        *(f"--user-data-dir={tmp_path}/profile", f"--screenshot={tmp_path}/page.png"),
        *("--dump-dom", (tmp_path / "report.html").as_uri()),
    ]
    document = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "<title>&lt;b&gt;: dataset report</title>" in document
    assert document.count('&lt;script&gt;document.title="run"&lt;/script&gt;&lt;img src=x') >= 5
    tags = set(re.findall(r"<(\w+)", re.sub(r'="[^"]*"', "", document)))
    assert "svg" in tags and not tags & {"script", "img", "link", "a", "iframe"}
    assert "url(" not in document
    colours = {c: n for n, c in Image.open("page.png").convert("RGB").getcolors(1 << 24)}
    assert colours[0x00, 0x72, 0xB2] > 10_000 and colours[0xD5, 0x5E, 0x00] > 1000  # the bars
