"""The shipped model folders. Data only; this file makes installers keep them."""
