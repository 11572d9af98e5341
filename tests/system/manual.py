"""Finds the examples in the README and the docs."""

import re

from support import ROOT

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]


def blocks(page: str) -> list[tuple[str, str]]:
    """The language and the text of each."""
    found = re.findall(r"^ *(```|~~~)(.*?)\n(.*?)^ *\1", (ROOT / page).read_text(), re.M | re.S)
    return [(language, text) for _, language, text in found]


def examples(page: str, language: str) -> list[str]:
    return [text for its_language, text in blocks(page) if its_language == language]


def commands(page: str) -> list[str]:
    """Those of its shell examples, each on one line and without its comment."""
    lines = "".join(examples(page, "sh")).replace("\\\n", " ").splitlines()
    return [command for line in lines if (command := " ".join(line.partition(" #")[0].split()))]


def is_for_a_running_server(command: str) -> bool:
    return re.match(r"(build/bin/)?(kernelctl|grpcurl) ", command) is not None


def at(address: str, example: str) -> str:
    return example.replace("127.0.0.1:50051", address)


def anchors(page: str) -> set[str]:
    headings = re.findall(r"^#+ (.*)", (ROOT / page).read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
