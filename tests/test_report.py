import shutil
from datetime import datetime, timedelta, timezone

import msgspec
import pytest
from playwright.sync_api import sync_playwright

from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.record.events import CallFaulted
from pytest_yunikorn.record.model import Record
from pytest_yunikorn.record.run import Run
from pytest_yunikorn.record.run import TestResult as Result
from pytest_yunikorn.report.html import write_test_page
from pytest_yunikorn.report.run import write_run_report
from pytest_yunikorn.report.text import format_verdict
from tests.histories import RunBuilder
from tests.recorded import load_recording

MARKUP = "<img src=x onerror=document.title=1>\x1b[2J"
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# The lowest WCAG contrast ratio between any text and the nearest background behind it.
MINIMUM_CONTRAST = """() => {
  const getLuminance = color => {
    const [red, green, blue] = color.match(/[\\d.]+/g).map(value => ((value / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const getBackground = element => {
    const color = getComputedStyle(element).backgroundColor;
    return color === "rgba(0, 0, 0, 0)" ? getBackground(element.parentElement) : color;
  };
  const elements = [...document.querySelectorAll("body *")].filter(element => element.textContent.trim());
  return Math.min(...elements.map(element => {
    const ratio = getLuminance(getComputedStyle(element).color) / getLuminance(getBackground(element));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("it needs chromium or google-chrome on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE_FLAGS)


def open_page(browser, file, **options):
    page = browser.new_page(**options)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    assert requests == [file.as_uri()]
    return page


def write_record_page(record, directory):
    return write_test_page(record, evaluate_oracles(record), directory)


def test_page_shows_verdict_timeline_views_usage_log_and_command(browser, tmp_path):
    page = open_page(browser, write_record_page(load_recording("bug-2884"), tmp_path))
    assert page.inner_text("h1").startswith("Violated: pod/")
    assert "was denied" in page.get_attribute("#timeline .fault", "title")
    assert page.locator("#timeline .waiting").bounding_box()["width"] > 100
    assert [text.split()[0] for text in page.locator("#views .highlight").all_inner_texts()] == ["unknown", "assigned"]
    assert page.locator("#usage .used").count() == 1
    assert "pod-1" in page.inner_text("#log")
    assert page.inner_text("#command").startswith("pytest")


def test_preemption_shows_its_eviction_and_its_limits(browser, tmp_path):
    page = open_page(browser, write_record_page(load_recording("preemption"), tmp_path))
    assert [
        page.locator(part).count() for part in ("#timeline .eviction", "#usage .guaranteed", "#usage .maximum")
    ] == [1, 3, 1]


def test_page_follows_the_colour_scheme(browser, tmp_path):
    file = write_record_page(load_recording("bug-3382"), tmp_path)
    colours = [
        open_page(browser, file, color_scheme=s).evaluate("getComputedStyle(document.body).backgroundColor")
        for s in ("light", "dark")
    ]
    assert colours == ["rgb(255, 255, 255)", "rgb(18, 22, 28)"]


def test_names_and_log_lines_stay_text(browser, tmp_path):
    content = msgspec.json.encode(load_recording("bug-2884")).replace(b"pod-1", msgspec.json.encode(MARKUP)[1:-1])
    record = msgspec.json.decode(content, type=Record)
    page = open_page(browser, write_record_page(record, tmp_path))
    assert (page.locator("img").count(), "<img src=x" in page.inner_text("#log")) == (0, True)
    assert "\x1b" not in format_verdict(evaluate_oracles(record), record)
    page = open_page(
        browser, write_run_report(Run(1, MARKUP, [Result(MARKUP, "failed", 1, "javascript:x")]), [], tmp_path)
    )
    assert (page.locator("img").count(), page.get_attribute("a", "href")) == (0, "./javascript%3Ax/report.html")


def add_pod_copies(record, count):
    (pod,) = record.final.pods
    copy = msgspec.structs.replace
    record.final.pods += [copy(pod, metadata=copy(pod.metadata, name=f"p{n}", uid=f"u{n}")) for n in range(count)]
    record.history.pods += [copy(record.history.pods[-1], pod=each) for each in record.final.pods]


def test_ten_thousand_violations_make_a_short_message_and_a_small_page(tmp_path):
    record = load_recording("bug-2884")
    add_pod_copies(record, 10_000)
    message = format_verdict(evaluate_oracles(record), record)
    assert "and 9,998 more" in message
    assert len(message) < 4000
    assert write_record_page(record, tmp_path).stat().st_size < 100_000


def read_rows(page, selector):
    return [row.locator("td").all_inner_texts() for row in page.locator(f"{selector} tr:has(td)").all()]


def build_preemption_history():
    history = RunBuilder()
    history.configure_queue("root.a", guaranteed=1, maximum=3)
    history.configure_queue("root.b", guaranteed=2)
    history.add_node(slots=2)
    history.run_pod("large", size=2)
    history.wait(5)
    history.submit("urgent", queue="root.b")
    history.wait(40)
    return history


def test_illegal_eviction_shows_the_amounts_of_that_moment(browser, tmp_path):
    history = build_preemption_history()
    history.evict("large")
    history.bind("urgent")
    history.wait(5)
    history.configure_queue("root.a", guaranteed=7, maximum=9)
    page = open_page(browser, write_record_page(history.build(), tmp_path))
    assert read_rows(page, ".preemption") == [
        ["root.a (victim)", "vcore=100m", "vcore=300m", "pods=1 vcore=200m"],
        ["root.b (preemptor)", "vcore=200m", "not set", "nothing"],
    ]
    assert page.locator(".preemption b").all_inner_texts() == ["urgent", "large", "n1"]


def test_unmet_guarantee_shows_the_evictable_pods(browser, tmp_path):
    history = build_preemption_history()
    history.configure_queue("root.a", maximum=3)
    history.wait(40)
    page = open_page(browser, write_record_page(history.build(), tmp_path))
    assert read_rows(page, ".preemption")[0] == ["root.a (victim)", "not set", "vcore=300m", "pods=1 vcore=200m"]
    assert page.locator(".preemption dt").all_inner_texts() == ["time", "preemptor", "evictable", "node"]
    assert page.locator(".preemption b").all_inner_texts() == ["urgent", "large", "n1"]


def add_denied_create(record, pod_name, at):
    record.history.events.append(CallFaulted(f"pod/test/{pod_name}", "create", "deny", "deny_create", 1, at=at))


def test_fault_on_a_pod_that_never_existed_links_to_the_log_of_that_moment(browser, tmp_path):
    record = build_preemption_history().build()
    fault_time = record.history.start_time + 20
    add_denied_create(record, "tg-1", fault_time)
    zone = timezone(timedelta(hours=-7))
    for offset, text in (-10, "too early"), (-0.1, "creating tg-10"), (0.1, "tg-1 failed\nits stack"), (10, "too late"):
        stamp = datetime.fromtimestamp(fault_time + offset, zone).strftime("%Y-%m-%dT%H:%M:%S.%f%z")
        record.history.log += f"{stamp}\t{text}\n"
    page = open_page(browser, write_record_page(record, tmp_path))
    page.click("#timeline > :text-is('tg-1') + .track a")
    lines = [line.split("\t")[-1] for line in page.locator(":target pre > span").all_text_contents()]
    assert lines == ["creating tg-10", f"20.00 s: {record.history.events[-1].describe()}", "tg-1 failed", "its stack"]
    assert page.inner_text(":target .highlight").endswith("tg-1 failed")


@pytest.mark.parametrize("color_scheme", ["light", "dark"])
@pytest.mark.parametrize("name", ["bug-3382", "victim"])
def test_page_is_legible_at_400_pixels(browser, tmp_path, name, color_scheme):
    file = write_record_page(load_recording(name), tmp_path)
    page = open_page(browser, file, viewport={"width": 400, "height": 800}, color_scheme=color_scheme)
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    assert min(page.locator(part).first.bounding_box()["width"] for part in (".track", "#usage svg")) > 350
    assert page.evaluate(MINIMUM_CONTRAST) >= 4.5
    assert page.locator("script").count() == 0


def test_fault_on_one_of_ten_thousand_pods_has_its_row(browser, tmp_path):
    record = load_recording("bug-2884")
    add_pod_copies(record, 10_000)
    namespace = record.final.pods[0].metadata.namespace
    fault = CallFaulted(f"pod/{namespace}/p9999", "bind", "deny", "deny_bind", 1, at=record.final.at)
    record.history.events.append(fault)
    page = open_page(browser, write_record_page(record, tmp_path))
    page.click("#timeline > :text-is('p9999') + .track a")
    assert "bind of p9999 was denied" in page.inner_text(":target")
    assert page.locator("*").count() < 2000
