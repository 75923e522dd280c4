"""One provider request is one ``Call``, however many layers see it. No SDK's name appears here."""
