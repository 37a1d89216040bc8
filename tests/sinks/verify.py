"""Fails unless the Standard Webhooks library accepts a request."""

import sys

from standardwebhooks import Webhook

secret, message_id, timestamp, signature, body = sys.argv[1:]
headers = {
    "webhook-id": message_id,
    "webhook-timestamp": timestamp,
    "webhook-signature": signature,
}
Webhook(secret).verify(body, headers)
