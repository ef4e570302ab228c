"""What a consumer needs of CSI feedback to serve its models and to monitor them."""
