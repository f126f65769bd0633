// Shows what the scanner found in a skill.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { badge, explained, note } from "../lib/widgets.js";

const TONES = { CRITICAL: "bad", HIGH: "bad", MEDIUM: "warn" };

export const findingsBadge = ({ finding_count: number }) =>
  number > 0 && badge(count(number, "finding"), "warn");

export function findingList(findings) {
  const item = ({ rule_id, rule, severity, file, line, message, remediation, waived }) =>
    h(
      "li",
      h(
        "div.actions",
        badge(severity, TONES[severity]),
        waived && badge("Waived"),
        h("b", rule_id ?? rule),
        file && h("code", line ? `${file}:${line}` : file),
      ),
      h("p", message),
      remediation && h("p.hint", remediation),
    );
  return h("ul.findings", findings.map(item));
}

/** Shows why the gateway refused a package. */
export function refusal(error) {
  const { findings = [], problems = [] } = error.detail ?? {};
  if (!findings.length) return note("bad", explained(error));
  // The error's own message would repeat each finding.
  const summary = `The scan refused it for ${count(findings.length, "finding")}.`;
  return [note("bad", [summary, ...problems].join(" ")), findingList(findings)];
}
