"""Steps that several families of functions share."""
