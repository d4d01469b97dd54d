"""The Ray back end. Ray itself is imported only once a plan needs it.

In the driver:
    backend      what the engine calls: capacity, and one task at a time
    shipping     pickles a dataset for the workers
    calls        runs a task to its end, and makes lost outputs again
    pools        actors: those of a class, and those for work that pauses
    session      what lasts as long as a connection, and where tasks go
    cluster      connecting, and what the cluster can ever grant
    shares       divides the cluster's CPUs evenly among workers

In the workers:
    entry        the task and the actor that Ray is given
    nodes        the check that a node has the driver's Feedrail
    worker       keeps plans and paused work, and calls the engine
"""
