-- PostgreSQL, DuckDB and ClickHouse read each of these alike. Every order is total, so each has one right answer.

-- 1
SELECT count(*) FROM events WHERE http_status >= 400;

-- 2
SELECT sum(revenue_cents), avg(load_ms), max(bytes_sent), min(event_date), max(event_date) FROM events;

-- 3
SELECT sum(bytes_sent + 40), sum(load_ms * 3 - screen_width), avg(screen_height) FROM events WHERE NOT is_bot;

-- 4
SELECT count(DISTINCT user_id) FROM events;

-- 5
SELECT count(DISTINCT session_id), count(DISTINCT client_ip) FROM events WHERE NOT is_bot;

-- 6
SELECT count(DISTINCT search_phrase) FROM events WHERE search_engine_id > 0;

-- 7
SELECT campaign_id, count(*) AS hits, sum(revenue_cents) AS revenue FROM events WHERE campaign_id > 0
GROUP BY campaign_id ORDER BY revenue DESC, campaign_id LIMIT 20;

-- 8
SELECT event_date, count(DISTINCT user_id) AS visitors FROM events GROUP BY event_date ORDER BY event_date;

-- 9
SELECT country, count(*) AS hits, count(DISTINCT user_id) AS visitors, avg(load_ms) AS wait, sum(bytes_sent) AS traffic
FROM events GROUP BY country ORDER BY hits DESC, country LIMIT 15;

-- 10
SELECT os, device_model, count(DISTINCT user_id) AS visitors FROM events WHERE device_model <> ''
GROUP BY os, device_model ORDER BY visitors DESC, os, device_model LIMIT 15;

-- 11
SELECT browser, browser_version, event_type, count(*) AS hits,
    sum(CASE WHEN http_status >= 400 THEN 1 ELSE 0 END) AS failures
FROM events GROUP BY browser, browser_version, event_type
ORDER BY failures DESC, browser, browser_version, event_type LIMIT 20;

-- 12
SELECT search_phrase, count(*) AS searches FROM events WHERE search_phrase <> ''
GROUP BY search_phrase ORDER BY searches DESC, search_phrase LIMIT 20;

-- 13
SELECT locale, search_phrase, count(DISTINCT session_id) AS visits FROM events WHERE search_phrase <> ''
GROUP BY locale, search_phrase ORDER BY visits DESC, locale, search_phrase LIMIT 20;

-- 14
SELECT user_id, count(*) AS hits, sum(revenue_cents) AS revenue FROM events
GROUP BY user_id ORDER BY revenue DESC, user_id LIMIT 20;

-- 15
SELECT user_id, extract(hour FROM event_time) AS hour_of_day, search_phrase, count(*) AS hits FROM events
GROUP BY user_id, hour_of_day, search_phrase ORDER BY hits DESC, user_id, hour_of_day, search_phrase LIMIT 20;

-- 16
SELECT session_id, client_ip, count(*) AS hits, max(load_ms) AS slowest, avg(bytes_sent) AS traffic FROM events
GROUP BY session_id, client_ip ORDER BY hits DESC, session_id, client_ip LIMIT 20;

-- 17
SELECT url, count(*) AS hits FROM events GROUP BY url ORDER BY hits DESC, url LIMIT 20;

-- 18
SELECT count(*), sum(hits) FROM (
    SELECT session_id, count(*) AS hits FROM events GROUP BY session_id HAVING count(*) >= 5
) AS long_visits;

-- 19
SELECT count(*) FROM events WHERE url LIKE '%weather%';

-- 20
SELECT site_id, min(title) AS first_title, count(*) AS hits, count(DISTINCT user_id) AS visitors FROM events
WHERE title ILIKE '%video%' AND url NOT LIKE '%/forum/%' AND referrer <> ''
GROUP BY site_id ORDER BY hits DESC, site_id LIMIT 20;

-- 21
SELECT country, count(*) AS complaints, avg(char_length(feedback)) AS characters FROM events
WHERE feedback LIKE '%delivery%refund%' OR feedback LIKE '%broken%'
GROUP BY country ORDER BY complaints DESC, country LIMIT 20;

-- 22
SELECT * FROM events WHERE url LIKE '%/checkout/%café%' ORDER BY load_ms DESC, event_id LIMIT 10;

-- 23
SELECT regexp_replace(referrer, '^[a-z]+://([^/]+)/.*$', '\1') AS origin, count(*) AS hits,
    avg(char_length(referrer)) AS characters
FROM events WHERE referrer <> '' GROUP BY origin HAVING count(*) > 10 ORDER BY hits DESC, origin LIMIT 25;

-- 24
SELECT event_type, count(*) AS hits FROM events WHERE url ~ '^.*/(product|blog)/[0-9]*7/.*[?]ref=[a-m].*$'
GROUP BY event_type ORDER BY event_type;

-- 25
SELECT site_id, avg(char_length(url)) AS characters, count(*) AS hits FROM events
GROUP BY site_id HAVING count(*) > 100 ORDER BY hits DESC, site_id LIMIT 25;

-- 26
SELECT event_time, event_id, search_phrase FROM events WHERE search_phrase <> ''
ORDER BY event_time DESC, event_id LIMIT 20;

-- 27
SELECT feedback, event_id FROM events WHERE feedback <> '' ORDER BY feedback, event_id LIMIT 20;

-- 28
SELECT event_id, event_time, url FROM events WHERE client_ip BETWEEN 1000000000 AND 1000500000
ORDER BY event_id LIMIT 50;

-- 29
SELECT title, CASE WHEN search_engine_id = 0 THEN referrer ELSE '' END AS came_from, count(*) AS hits FROM events
WHERE site_id = 3 AND event_date BETWEEN DATE '2025-03-08' AND DATE '2025-03-21' AND NOT is_bot
GROUP BY title, came_from ORDER BY hits DESC, title, came_from LIMIT 20;

-- 30
SELECT date_trunc('hour', event_time) AS period, count(*) AS hits, count(DISTINCT user_id) AS visitors FROM events
WHERE site_id = 1 AND event_date BETWEEN DATE '2025-03-14' AND DATE '2025-03-15' GROUP BY period ORDER BY period;
