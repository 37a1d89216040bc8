version: 1
id: triage
name: Ticket triage
description: A ticket's team as a bare label, and its details as JSON. The expected values are model-labelled.
evaluators: [exact-match]
cases:
  - id: label/double-charge
    tags: [label]
    systemPrompt: &label "Name the team for this ticket: billing, shipping or account. Reply with that one word."
    input: I was charged twice for my March invoice.
    expected: billing
    maxTokens: 20
  - id: label/late-parcel
    tags: [label]
    systemPrompt: *label
    input: My parcel has been in transit for two weeks.
    expected: shipping
    maxTokens: 20
  - id: label/locked-out
    tags: [label]
    systemPrompt: *label
    input: I cannot sign in, and the reset link has expired.
    expected: account
    maxTokens: 20

  - id: structured/double-charge
    tags: [structured]
    systemPrompt: &structured >
      Reply with one JSON object and nothing else. It has "team" (billing, shipping or account)
      and "urgent" (true or false).
    input: I was charged twice for my March invoice.
    evaluators: [json-schema]
    maxTokens: 80
    schema: &ticket
      type: object
      required: [team, urgent]
      additionalProperties: false
      properties:
        team: {enum: [billing, shipping, account]}
        urgent: {type: boolean}
  - id: structured/follow-up
    tags: [structured]
    systemPrompt: *structured
    messages:
      - {role: user, content: Where is my parcel?}
      - {role: assistant, content: '{"team": "shipping", "urgent": false}'}
      - {role: user, content: "The parcel holds my medicine, and I need it today."}
    evaluators: [json-schema]
    maxTokens: 80
    schema: *ticket
