"""A black-box test of anyone's NRF, FL server or FL client against Release 18."""
