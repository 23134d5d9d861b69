"""The live page in Chromium. The tests share one worker, and those that harm it come last."""

import re
import shutil
import signal
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.builders import document
from harness.rig import Rig, until
from tests.streams.conftest import _go_without

HOSTILE = "<img src=x onerror=alert(1)>"
NAMES = [HOSTILE, "__proto__", *(f"model-{n}" for n in range(2, 32))]
LOWEST_CONTRAST = """() => {
  const rgb = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const light = (colour) => rgb(colour).slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return rgb(colour)[3] === 0 ? behind(node.parentElement) : colour;
  };
  return Math.min(...[...document.querySelectorAll("body *")]
    .filter((node) => node.checkVisibility() && [...node.childNodes].some((each) => each.data?.trim()))
    .map((node) => light(getComputedStyle(node).color) / light(behind(node)))
    .map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


def policy(names, rpm):
    models = {name: {} for name in names} | {"model-3": {"context_window_size": 1}}
    return document(models, tenants=[{"name": "<b>acme", "rpm": rpm}])


@pytest.fixture(scope="module")
def site(broker, tmp_path_factory):
    chromium = shutil.which("chromium") or _go_without("needs chromium")
    with Rig(broker, tmp_path_factory.mktemp("page")) as rig, sync_playwright() as driver:
        rig.configure(policy(NAMES, rpm=1))
        (rig.folder / "token").write_text("open-sesame")
        worker = rig.start("--http-token-file", "token", wait=False)
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        page = browser.new_page(http_credentials={"username": "", "password": "open-sesame"})
        fetched, errors = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        until(worker.is_ready, 60)
        page.goto(worker.url)
        expect(page.locator("#state")).to_have_text("Live")
        rig.complete(rig.ask(request_id=f"<b>{HOSTILE}", input_tokens=5, tenant="<b>acme"), ttft_ms=321)
        rig.ask(request_id="too-many", tenant="<b>acme")
        rig.complete(rig.ask(model="model-31"), ttft_ms=77)
        rig.complete(rig.ask(model="model-2"), status="rate_limited", retry_after_ms=300_000)
        yield SimpleNamespace(rig=rig, worker=worker, page=page, rows=page.locator("summary"))
        assert errors == []
        assert all(url.startswith(worker.url) for url in fetched)


def test_it_says_who_needs_attention_and_gives_the_figures_of_each_model(site):
    page = site.page
    expect(page.locator("#boundary")).to_contain_text("one worker, w0. It has all")
    for text in (
        "model-2/model-2 is cooling down after a 429",
        "<b>acme has used 100% of its rpm",
        "1 for tenant_rpm",
    ):
        expect(page.locator("#findings")).to_contain_text(text)
    expect(page.locator("#legend button")).to_have_count(33)
    expect(page.locator("#legend button", has_text="Refused")).to_have_text("Refused25%")
    expect(page.locator("#legend button", has_text=HOSTILE)).to_have_text(f"{HOSTILE}25%321 ms")
    expect(page.locator("#legend button", has_text="__proto__")).to_have_text("__proto__0%unknown")
    colours = page.locator("#legend button > :first-child").evaluate_all(
        "all => all.map((e) => e.style.background)"
    )
    assert len(set(colours)) == 33
    assert page.locator("img, b").count() == 0


def test_the_keyboard_alone_reads_a_chart_and_finds_out_why_a_request_went_there(site):
    page, keys = site.page, site.page.keyboard

    def tab_to(selector):
        for _ in range(60):
            keys.press("Tab")
            if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to("#legend button")
    keys.press("Enter")
    keys.press("Shift+Tab")
    keys.press("End")
    expect(page.locator("#latency .tip")).to_contain_text(f"{HOSTILE}: p95 321 ms")
    tab_to("#search")
    keys.type("ONERROR acme")
    expect(site.rows).to_have_count(1)
    tab_to("summary")
    keys.press("Enter")
    expect(page.get_by_text("model-3: its context window is too small")).to_be_visible()
    assert page.locator("img, b").count() == 0
    page.locator("#search").fill("")
    page.locator("#only").select_option("refused")
    expect(site.rows).to_have_text([re.compile("too-many")])
    page.locator("#only").select_option("")
    expect(site.rows).to_have_count(4)


def test_a_row_stays_under_the_pointer_and_selected_text_stays_selected(site):
    page = site.page
    site.rows.filter(has_text="too-many").hover()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('#deployments td'))")
    for n in range(12):
        site.rig.send("requests", {"request_id": f"later-{n}", "model": "model-9"})
    site.rig.send("completions", {"request_id": "other", "model": "model-8", "status": "quota_exhausted"})
    expect(page.locator("#findings")).to_contain_text("model-8")  # a new line above the list
    expect(page.locator("#hint")).to_have_text("Paused. Decisions since: 12.")
    assert page.evaluate("getSelection().toString()") == HOSTILE
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("details[open] summary")).to_contain_text("too-many")
    page.get_by_role("button", name="Resume").click()
    expect(site.rows).to_have_count(16)


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_a_phone_shows_all_of_it_readably(site, scheme):
    page = site.page
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 390, "height": 800})
    site.rows.filter(has_text="onerror").evaluate("(row) => { row.parentNode.open = true }")
    cut_off = """[...document.querySelectorAll("body *:not(.scores *, .u-wrap *)")]
        .filter((node) => node.getBoundingClientRect().right > 390).length"""
    until(lambda: page.evaluate(cut_off) == 0, 5)
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5


def test_a_reload_says_what_changed_and_a_renamed_model_keeps_its_past(site):
    site.rig.configure(policy([*NAMES[:-1], "renamed"], rpm=9))
    site.worker.process.send_signal(signal.SIGHUP)
    for text in (
        "models[model-31] was removed",
        "models[renamed] was added",
        "tenants[<b>acme].rpm went from 1 to 9",
    ):
        expect(site.page.locator("#reloads")).to_contain_text(text)
    expect(site.page.locator("#legend")).to_contain_text("model-31 (removed)")


def test_an_outage_has_its_true_width_and_thin_traffic_is_no_comb(site):
    def point(time, seconds=1):
        picks = {"A": 1} if time % 5 in (0, 2) else {}
        rest = {"without_model": {}, "p50_ms": {}, "p95_ms": {}, "ready": True}
        return {"time": time, "seconds": seconds, "picks": picks} | rest

    points = [*map(point, range(100)), point(174, 75), point(175)]
    script = "async (points) => (await import('./series.js')).columnsOf(points, 1, ['A'])"
    columns = site.page.evaluate(script, points)
    assert columns["outages"] == [[99, 174]]
    assert columns["series"][0]["shares"] == [*[1] * 100, None, 1]
    assert set(columns["rates"][0][60:100]) == {0.4}


def test_it_turns_stale_and_names_the_cause(site):
    page, process = site.page, site.worker.process
    state = page.get_by_role("status")
    process.send_signal(signal.SIGSTOP)
    expect(state).to_contain_text("Stale The worker does not answer", timeout=5000)
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5
    process.send_signal(signal.SIGCONT)
    expect(state).not_to_contain_text("Stale")
    page.set_extra_http_headers({"Authorization": "Bearer another"})
    expect(state).to_contain_text("Stale The worker refuses the token")
    process.kill()
    expect(state).to_contain_text("Stale The worker cannot be reached")
