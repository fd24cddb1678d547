/* The malleability library, as one unit, so that only its API has names outside it. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "job.h"

#include "balance.c"
#include "data.c"
#include "members.c"
#include "orders.c"

#include "control.c"
#include "setup.c"
