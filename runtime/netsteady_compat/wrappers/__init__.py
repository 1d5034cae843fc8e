"""Released functions and classes that the product no longer uses, on top of what replaced them."""
