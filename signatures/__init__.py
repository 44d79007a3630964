"""What each model call is asked, its wordings, and how a reply is read."""
