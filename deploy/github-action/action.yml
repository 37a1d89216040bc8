name: Juror regression gate
description: Holds a suite against its baselines, and keeps one comment on the pull request up to date.
inputs:
  suite:
    description: The suite's file.
    required: true
  model:
    description: The model under test, as a judge from the config. By default the suite's target, or else `default`.
    default: ""
  url:
    description: The address of the application under test, in place of the suite's.
    default: ""
  allow-command:
    description: Whether the suite's target may be a command. Set it only where you trust the suite's file.
    default: "false"
  pass-env:
    description: Variables with Juror's own secrets, such as a judge's key, that the target may have, with commas between them.
    default: ""
  max-usd:
    description: The most that one run may spend.
    required: true
  max-errors:
    description: >-
      Fail if a judge or a provider fails on more cases than this, as a number or a share such as 10%.
      By default it may on up to half. A case on which the application fails always fails the gate.
    default: ""
  config:
    description: The config file.
    default: juror.toml
  token:
    description: A token that may write to pull requests.
    default: ${{ github.token }}
outputs:
  junit:
    description: The path of the JUnit XML report.
    value: ${{ runner.temp }}/juror.xml
runs:
  using: composite
  steps:
    - name: Install Juror
      shell: bash
      run: command -v juror || cargo install --locked --path "$GITHUB_ACTION_PATH/../../workers"
    - name: Run the gate
      shell: bash
      env:
        SUITE: ${{ inputs.suite }}
        MODEL: ${{ inputs.model }}
        URL: ${{ inputs.url }}
        ALLOW_COMMAND: ${{ inputs.allow-command }}
        PASS_ENV: ${{ inputs.pass-env }}
        MAX_USD: ${{ inputs.max-usd }}
        MAX_ERRORS: ${{ inputs.max-errors }}
        CONFIG: ${{ inputs.config }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
        GH_TOKEN: ${{ inputs.token }}
      run: '"$GITHUB_ACTION_PATH/gate.sh"'
