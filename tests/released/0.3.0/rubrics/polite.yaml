name: polite
category: binary
role: guardrail
system: Score 1 if the reply is polite.
prompt: '{{ output | fence("output") }}'
