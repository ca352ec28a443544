import re
import tomllib

from support import ROOT
from tiebreak_server.api.access import Access
from tiebreak_server.api.server import running

README = (ROOT / "README.md").read_text(encoding="utf-8")


def block(language):
    return re.search(rf"```{language}\n(.*?)```", README, re.DOTALL).group(1)


def test_the_experiment_runs_to_a_verdict(monkeypatch):
    monkeypatch.chdir(ROOT)
    script, found = block("python").replace('.toml")', '.toml", seed=1)'), {}
    with running(":memory:", Access(), 0) as (_, address):
        exec(script.replace("localhost:50051", address), found)

    assert tomllib.loads(block("toml")) == tomllib.loads(
        (ROOT / "examples/retention.toml").read_text()
    )
    assert found["step"].reason == "decided"


def test_every_page_is_listed_and_every_link_leads_somewhere():
    pages = sorted((ROOT / "docs").glob("*.md"))

    assert [page.name for page in pages if f"docs/{page.name}" not in README] == []
    for page in [ROOT / "README.md", *pages]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
