"""Lets workers share the memory of their libraries, which for a small model is nearly all that it has.

Workers whose targets name the same libraries are a *family* (`kinship`, `families`). The first of a
family starts afresh, and lists the libraries that it really imports (`watcher`). Once the family is large
enough to gain by it, a *template* process imports that list, and the other workers are forked from it
(`template`, `template_process`). They share its pages until they write to them.

- A template never imports a user's code, and is used only if it holds nothing but memory (`hazards`).
- A forked worker is the server's own child, and needs nothing more from its template.
- Sharing only ever saves memory. Whatever goes wrong with it, the worker is started afresh instead.
"""
