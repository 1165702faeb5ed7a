#!/usr/bin/env bash
# block.sh LABEL: prints the code block of the packaging page that has this label.
set -euo pipefail
awk -v fence='```'"$1" '$0 == fence { inside = 1; next } /^```/ { inside = 0 } inside' \
    "$(dirname "$0")/../../../docs/packaging.md" | grep ''
