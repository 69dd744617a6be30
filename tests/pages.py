"""What every page must do in a browser."""

_FLAWS = """() => {
    const flaws = [], width = document.documentElement.clientWidth;
    if (document.documentElement.scrollWidth > width) flaws.push("the page scrolls sideways");
    for (const plot of document.querySelectorAll(".plot")) {
        if (!plot.checkVisibility()) continue;
        const labels = [...plot.querySelectorAll("text")].filter(text => text.textContent)
            .map(text => [text.textContent, text.getBoundingClientRect()]);
        labels.forEach(([text, a], index) => {
            if (a.height < 11 || a.left < 0 || a.right > width) flaws.push(`${text} cannot be read`);
            for (const [other, b] of labels.slice(0, index))
                if (a.left < b.right && b.left < a.right && Math.abs(a.top - b.top) < 9)
                    flaws.push(`${text} on ${other}`);
        });
    }
    for (const image of document.images) if (!image.naturalWidth) flaws.push(`${image.alt} is broken`);
    if (document.querySelector("b b, h1 b, h3 b, h2 i, h3 i, p i")) flaws.push("a name became markup");
    return flaws;
}"""


def flaws_on_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("() => [...document.images].every(image => image.complete)")
    return page.evaluate(_FLAWS)


def marked(page, selector):
    """From where to where a chart's mark runs, as shares of the plot's width."""
    box = page.locator(selector).first.evaluate("path => [path.getBBox().x, path.getBBox().width]")
    return box[0] / 1000, (box[0] + box[1]) / 1000
