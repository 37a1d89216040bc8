# Copy this to .github/workflows/, and point `uses` at your copy of Juror:
# OWNER/REPOSITORY/deploy/github-action@COMMIT.
name: Regression gate
on: pull_request
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: juror-${{ github.ref }}
  cancel-in-progress: true
jobs:
  triage:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: ./deploy/github-action
        with:
          suite: examples/triage.yaml
          max-usd: "0.50"
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
