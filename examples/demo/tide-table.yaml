apiVersion: skillberth.dev/v1alpha1
kind: Skill
metadata:
  name: tide-table
spec:
  source:
    inline:
      executable: [scripts/tides.sh]
      files:
        SKILL.md: |
          ---
          name: tide-table
          description: Looks up high water for a harbour.
          required-secrets:
            - {name: TIDE_API_KEY, optional: true}
          ---
          Run `scripts/tides.sh HARBOUR` from this skill's folder, and report what it prints.
        scripts/tides.sh: |
          #!/bin/sh
          echo "High water in ${1:-Dover}: 06:12"
