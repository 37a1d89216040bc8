version: 1
id: greetings
evaluators: [polite, exact-match]
cases:
  - {id: thanks, input: Here is the invoice., output: Thanks., expected: Thanks.}
