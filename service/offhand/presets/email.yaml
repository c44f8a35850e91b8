version: 1
description: "An incoming email: what kind it is, whether it wants a reply, and whether it sets a deadline"
questions:
  kind:
    type: choice
    instructions: What kind of email is this?
    criteria:
      work: From a colleague or client, about work
      personal: From a friend or relative
      notification: An automatic receipt, confirmation or status update
      marketing: A newsletter or promotion
      scam: Phishing or fraud
  needs_reply:
    type: noul
    instructions: Does the sender expect a reply?
  deadline:
    type: noul
    instructions: Does the email set a deadline for the reader?
