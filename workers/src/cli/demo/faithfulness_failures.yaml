name: faithfulness_failures
description: In what way did it fail faithfulness?
category: categorical
follows: {rubric: faithfulness, max_score: 0.5}
labels:
  invented_offer: Promises a discount or a service that no document has
  guessed_delivery: Gives a delivery date that no tool returned
  outdated_policy: States a rule that the shop has replaced
  mistranslation: Changes the meaning in another language
  other: Anything else
prompt: |
  {{ output | fence("output") }}
  {{ reason | fence("note") }}
