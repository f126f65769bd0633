"""SkillScan: deterministic, offline checks of a skill's files. A CRITICAL finding blocks the skill."""

from collections.abc import Mapping, Sequence

from skillberth.bundle import File
from skillberth.scan import packaging
from skillberth.scan.findings import Finding, Report, Rule, Severity, ordered
from skillberth.scan.packaging import Member, preflight

__all__ = ["RULES", "RULESET_VERSION", "Finding", "Member", "Rule", "Severity", "preflight", "scan_files"]

RULESET_VERSION = "1"
RULES: Mapping[str, Rule] = {rule.id: rule for rule in packaging.RULES}


def scan_files(files: Sequence[File]) -> list[Finding]:
    findings = []
    paths = {file.path for file in files}
    for file in files:
        report = Report(file.path)
        packaging.check_name(file.path, report)
        packaging.check_compiled(file.path, file.data, paths, report)
        findings += report.findings
    return ordered(findings)
