"""The one-call form under autograd and Dynamo. A module here is loaded when a call needs it."""
