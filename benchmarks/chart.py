"""The headline figures as an SVG bar chart, each workload on a scale of its own."""

from itertools import groupby


def svg(found):
    parts, y = [], 0
    for workload, group in groupby(found.items(), key=lambda item: item[0][0]):
        bars = {who: value for (_, who), value in group}
        y += 34
        parts.append(f'<text x="12" y="{y - 8}" font-weight="bold">{workload}</text>')
        for who, value in bars.items():
            width, colour = (
                value / max(bars.values()) * 440,
                "#1d5fa8" if who.startswith("burr-otel") else "#b0bccb",
            )
            parts.append(
                f'<text x="12" y="{y + 13}">{who}</text>'
                f'<rect x="140" y="{y}" width="{width:.1f}" height="17" fill="{colour}"/>'
                f'<text x="{146 + width:.0f}" y="{y + 13}">{value:,.1f}</text>'
            )
            y += 21
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y + 12}" '
        'font-family="sans-serif" font-size="13">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )
