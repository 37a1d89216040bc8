name: topics
description: What does the user want?
category: categorical
labels:
  returns: Sending goods back, and refunds
  delivery: Where the shop delivers, and at what price
  tracking: Where a parcel is
  orders: Changing an order, or paying for one
  account: Signing in
  warranty: What is covered, and for how long
  other: Anything else
system: You sort requests by what the user wants.
prompt: '{{ input | fence("input") }}'
