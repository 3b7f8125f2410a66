"""A reader keeps their place in a large plan."""

import pytest
from playwright.sync_api import expect

import partita
from tests.viewer.browser import find, is_inside, opened, press, rectangles, settle
from tests.viewer.plans import large_plan


@pytest.fixture(scope="module")
def plan():
    return large_plan("residual", 240, cuts=0.45)


@pytest.fixture(scope="module")
def path(plan, tmp_path_factory):
    partita.view(plan, path := tmp_path_factory.mktemp("place") / "plan.html")
    return path


@pytest.fixture
def page(browser, path):
    with opened(browser, path, (1280, 720)) as shown:
        yield shown


def test_the_selection_stays_put_when_all_expand_and_collapse(page):
    find(page, "n200")
    (before,) = rectangles(page, ".group.selected .body")
    for shown in (".group", ".segment", ".group"):
        page.click("#open-all")
        assert is_inside(page, f"{shown}.selected .body", "#graph")
        assert rectangles(page, f"{shown}.selected .body")[0]["top"] == pytest.approx(before["top"], abs=1)


def test_back_returns_to_each_list_as_it_was_left(page):
    def scroll():
        return page.eval_on_selector("#panel", "x => x.scrollTop")

    page.set_viewport_size({"width": 1280, "height": 400})
    fallback = page.locator("#summary .indented .row")
    fallback.scroll_into_view_if_needed()
    in_summary = scroll()
    fallback.click()
    page.locator("#details .row", has_text="more…").click()
    node = page.locator("#details .row", has_text="Cos").nth(40)
    node.scroll_into_view_if_needed()
    in_list, name = scroll(), node.locator(".line > :nth-child(2)").inner_text()
    node.click()
    expect(page.locator("#details h2").first).to_have_text(name)
    expect(page.locator("#back")).to_be_focused()
    press(page, "Enter")
    expect(node).to_be_focused()
    assert scroll() == in_list > 0
    press(page, "Escape")
    expect(fallback).to_be_focused()
    assert scroll() == in_summary > 0


def test_search_reaches_its_last_match(page, plan):
    names = [node.name for node in plan.graph.nodes if node.op == "Cos"]
    assert len(names) > 60
    page.fill("#search", "cos")
    expect(page.locator("#matches > p")).to_have_text(f"{len(names)} matches")
    page.eval_on_selector("#matches > div", "x => x.scrollTop = x.scrollHeight")
    expect(page.locator("#matches .row")).to_have_count(len(names))
    press(page, *["PageDown"] * 10, "Enter")
    expect(page.locator("#details h2").first).to_have_text(names[-1])
    press(page, "/", "ArrowUp", "Enter")
    expect(page.locator("#details h2").first).to_have_text(names[-2])


def test_the_focus_stays_on_the_screen_and_is_never_lost(page):
    find(page, "n100")
    expect(page.locator(".group:focus")).to_contain_text("n100")
    for key in ("Tab", "Shift+Tab"):
        press(page, *[key] * 25)
        assert is_inside(page, ".box:focus text", "#graph")
    press(page, *["ArrowDown"] * 20)
    expect(page.locator(".group:focus")).to_contain_text("n100")
    find(page, "s40 segment")
    for expanded in ("true", "false"):
        press(page, "Enter")
        expect(page.locator(".segment:focus")).to_have_attribute("aria-expanded", expanded)
    find(page, "last output")
    press(page, "Tab")
    settle(page)
    assert page.evaluate("document.querySelector('#panel').contains(document.activeElement)")
