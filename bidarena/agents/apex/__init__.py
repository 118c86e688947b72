"""Apex: a recurrent bidder that is trained through a differentiable replay."""
