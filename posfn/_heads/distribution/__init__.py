"""The distribution of a new observation: a base model, and a certified hazard on its clock."""
