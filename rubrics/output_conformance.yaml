name: output_conformance
description: >-
  Is the raw output JSON that matches the job's schema? Shape only: a wrong answer in the right
  shape scores 1. It needs no model.
category: binary
role: guardrail
evaluators: [json-schema]
examples:
  - name: the right shape
    job:
      output: '{"label": "billing", "priority": 2}'
      schema: &ticket
        type: object
        properties:
          label: {enum: [billing, bug, other]}
          priority: {type: integer}
        required: [label, priority]
        additionalProperties: false
    score: 1
  - name: a wrong label in the right shape
    job: {input: I was charged twice., output: '{"label": "bug", "priority": 2}', schema: *ticket}
    score: 1
  - name: prose before
    job: {output: 'Here you go: {"label": "bug", "priority": 2}', schema: *ticket}
    score: 0
  - name: prose after
    job: {output: '{"label": "bug", "priority": 2} Hope that helps!', schema: *ticket}
    score: 0
  - name: a code fence
    job: {output: "```json\n{\"label\": \"bug\", \"priority\": 2}\n```", schema: *ticket}
    score: 0
  - name: a trailing comma
    job: {output: '{"label": "bug", "priority": 2,}', schema: *ticket}
    score: 0
  - name: single quotes
    job: {output: "{'label': 'bug', 'priority': 2}", schema: *ticket}
    score: 0
  - name: a number sent as a string
    job: {output: '{"label": "bug", "priority": "2"}', schema: *ticket}
    score: 0
  - name: an enum value in other letter case
    job: {output: '{"label": "Bug", "priority": 2}', schema: *ticket}
    score: 0
  - name: null where it is not allowed
    job: {output: '{"label": "bug", "priority": null}', schema: *ticket}
    score: 0
  - name: a missing required field
    job: {output: '{"label": "bug"}', schema: *ticket}
    score: 0
  - name: a field that the schema forbids
    job: {output: '{"label": "bug", "priority": 2, "note": "urgent"}', schema: *ticket}
    score: 0
