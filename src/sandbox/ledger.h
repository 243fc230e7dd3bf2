/* The server's care of the audit logs. Each of these is a fiber's whole life, and takes the Fleet. */
#pragma once

/* Seals records as they are appended, and wakes those who follow them. */
void ledger_seal(void *fleet);

/* Deletes what is left of removed sandboxes once their retention has run out. */
void ledger_expire(void *fleet);
