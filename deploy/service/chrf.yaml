name: chrf
description: How close the reply is to the expected text, by the service in chrf.py.
category: continuous
judge: code
examples:
  - job: {output: The parcel comes on Monday., expected: The parcel comes on Monday.}
    score: 1
