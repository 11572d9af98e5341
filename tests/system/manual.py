"""Finds the examples in the README and the docs."""

import re

from support import ROOT

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]


def examples(page: str, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def at(address: str, example: str) -> str:
    return example.replace("127.0.0.1:50051", address)


def anchors(page: str) -> set[str]:
    headings = re.findall(r"^#+ (.*)", (ROOT / page).read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
