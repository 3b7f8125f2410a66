"""What can be measured of the page's looks, on a small screen and a large one, in both themes."""

from itertools import combinations

from tests.viewer.browser import is_inside, overlap, press, rectangles, settle
from tests.viewer.plans import detector_plan, spans_of

CLIPPED = """() => [...document.querySelectorAll('header *, #tools *, #panel, #panel *, #timeline p')]
    .filter(x => x.scrollWidth > x.clientWidth + 1 && getComputedStyle(x).overflowX != 'visible')
    .map(x => x.textContent)"""
SPILLED = """() => [...document.querySelectorAll('.box text')].filter(x => {
    const [text, body] = [x, x.parentNode.querySelector('.body')].map(y => y.getBoundingClientRect());
    return text.left < body.left - 1 || text.right > body.right + 1;
}).map(x => x.textContent)"""
CROSSED = """() => {
    const texts = [...document.querySelectorAll('.box text')].map(x => [x, x.getBoundingClientRect()]);
    const crossed = new Set();
    for (const wire of document.querySelectorAll('.link'))
        for (let along = 0, matrix = wire.getScreenCTM(); along < wire.getTotalLength(); along += 6) {
            const {x, y} = wire.getPointAtLength(along).matrixTransform(matrix);
            for (const [text, r] of texts)
                if (r.left < x && x < r.right && r.top + 1 < y && y < r.bottom - 1)
                    crossed.add(text.textContent);
        }
    return [...crossed];
}"""
# WCAG's ratio, between each label of a bar and that bar.
CONTRASTS = """() => {
    const pen = document.createElement('canvas').getContext('2d', {willReadFrequently: true});
    const light = x => {
        pen.fillStyle = getComputedStyle(x).fill;
        pen.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(v => ((v / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    return [...document.querySelectorAll('#lanes .number')].map(x => {
        const ratio = light(x) / light(x.previousSibling);
        return Math.max(ratio, 1 / ratio);
    });
}"""


def test_nothing_is_clipped_crossed_or_too_faint(show):
    plan = detector_plan()
    spans = spans_of(plan, [("", [(0, index)]) for index in range(3)])
    with show(plan, size=(1920, 1080), spans=spans) as page:
        assert page.eval_on_selector("#world", "x => x.getCTM().a") >= 0.85
        page.set_viewport_size({"width": 1280, "height": 720})
        assert is_inside(page, "#summary section:has-text('Busy')", "#panel")
        assert is_inside(page, "#lanes .lane", "#lanes")
        page.focus("#lanes")
        press(page, "Home")
        for theme in ("light", "dark"):
            page.emulate_media(color_scheme=theme)
            settle(page)
            assert min(page.evaluate(CONTRASTS)) >= 4.5
        assert page.evaluate(CLIPPED) == []

        page.set_viewport_size({"width": 1920, "height": 3000})
        for _ in ("closed", "open"):
            page.click("#fit")
            texts = rectangles(page, ".segment text.small")
            assert not any(overlap(*pair) for pair in combinations(texts, 2))
            assert page.evaluate(SPILLED) == page.evaluate(CROSSED) == []
            page.click("#open-all")
