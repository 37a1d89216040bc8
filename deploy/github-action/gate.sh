#!/usr/bin/env bash
# Runs the gate, reports on it, and exits as it did. action.yml sets the variables.
set -euo pipefail

report=$RUNNER_TEMP/juror.md
echo "Juror could not run the suite. The log of the workflow says why." >"$report"
status=0 allow=
[[ ${ALLOW_COMMAND:-} != true ]] || allow=yes
juror --config "$CONFIG" suite run --max-usd "$MAX_USD" \
  ${MODEL:+--model "$MODEL"} ${URL:+--url "$URL"} ${allow:+--allow-command} \
  ${PASS_ENV:+--pass-env "$PASS_ENV"} ${MAX_ERRORS:+--max-errors "$MAX_ERRORS"} \
  --markdown "$report" --junit "$RUNNER_TEMP/juror.xml" -- "$SUITE" >"$RUNNER_TEMP/juror.json" || status=$?
cat "$report" >>"$GITHUB_STEP_SUMMARY"
# The report's warnings show on the check too, even a green one.
sed -n '/^> \[!WARNING\]$/{n;s/^> /::warning::/p;}' "$report"

# The marker tells this suite's comment from all others.
comment() {
  local issues=repos/$GITHUB_REPOSITORY/issues marker id
  marker="<!-- juror $(printf '%s %s' "$SUITE" "${MODEL:-default}" | git hash-object --stdin) -->"
  id=$(gh api --paginate "$issues/$PULL_REQUEST/comments" \
    --jq ".[] | select(.body | startswith(\"$marker\")) | .id") || return
  local request=(--method POST "$issues/$PULL_REQUEST/comments")
  [[ -z $id ]] || request=(--method PATCH "$issues/comments/${id%%$'\n'*}")
  { echo "$marker" && cat "$report"; } | gh api --silent "${request[@]}" --field body=@-
}

# A pull request from a fork has no right to comment, and its check must still count.
[[ -z $PULL_REQUEST ]] || comment || echo "::warning::Juror could not comment on the pull request."
exit "$status"
