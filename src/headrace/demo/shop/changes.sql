-- A few minutes of trade: inserts, updates and deletes. Products stay as they are.
CALL add_customers(25);
CALL add_orders(300, '5 minutes');
UPDATE orders SET status = 'shipped' WHERE id IN (SELECT id FROM orders WHERE status = 'placed' ORDER BY id LIMIT 280);
UPDATE orders SET status = 'cancelled' WHERE id IN (SELECT id FROM orders WHERE status = 'placed' ORDER BY id LIMIT 10);
DELETE FROM orders WHERE id IN (SELECT id FROM orders WHERE status = 'placed' ORDER BY id LIMIT 10);
