/* How an API key is spelled, for the code that must recognise one in order to keep it from a guest. */
#pragma once

#define KEY_PREFIX "alk_"

/* E2B's clients insist on this prefix. It is followed by the same characters. */
#define E2B_KEY_PREFIX "e2b_"
