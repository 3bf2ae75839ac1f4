import re

import yaml

from karpweb.core.eligibility import codes
from karpweb.core.planner.outcomes import BlockerCode
from karpweb.core.policy.documents import parse_document
from tests.eligibility.reference import DOCS, generated


def test_the_reference_and_the_schema_agree_with_the_code():
    for path, text in generated().items():
        assert path.read_text() == text, "run `python -m tests.eligibility.reference`"


def test_the_example_policy_is_valid():
    example = re.search(r"```yaml\n(.*?)```", (DOCS / "policies.md").read_text(), re.S)[1]
    assert parse_document(yaml.safe_load(example)).policy.windows


def test_every_blocker_code_is_explained():
    known = {value for name, value in vars(codes).items() if name.isupper() and type(value) is str}
    known |= {cause.value for cause in BlockerCode}
    for package in ("karpweb", "apps"):
        for path in (DOCS.parent / package).rglob("*.py"):
            known.update(re.findall(r'\bBlocker\(\s*"([a-z-]+)"', path.read_text()))
    explained = set(re.findall(r"`([a-z-]+)`", (DOCS / "blockers.md").read_text()))
    assert known - explained == set()
